"""Installing, upgrading and removing an operator through OLM v1's ClusterExtensions.

Start with `state`, which reads one operator, and `transaction`, which takes it to one bundle after
the preflight in `checks`. `run` installs from a catalog that olmkit publishes, and `packages` from
the cluster's own catalogs. `waiting` follows v1, and names the cause when it gets stuck.
"""
