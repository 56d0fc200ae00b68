"""An operator's life on a cluster, under either OLM.

`install` is the one path from a catalog of ours to a running operator, and `run` puts a single
bundle on it. `subscribe` uses the cluster's own catalogs. Both end in `follow`, which carries out
the `moves`. `cleanup` deletes what `removal` chooses.
"""
