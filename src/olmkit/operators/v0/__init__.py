"""Installing, upgrading and removing an operator through OLM v0's Subscriptions.

Start with `state`, which reads one operator, and `actions`, which decides what to do next.
`transaction` does it, with the preflight and the rollback. `run` installs from a catalog that
olmkit serves, and `subscribe` from the cluster's own catalogs.
"""
