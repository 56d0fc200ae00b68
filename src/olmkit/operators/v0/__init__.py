"""Installing, upgrading and removing an operator through OLM v0's Subscriptions.

Start with `state`, which reads one operator, and `actions`, which decides what to do next.
`reconcile` does it, and `transaction` adds the preflight and the rollback. `install` and `run`
install from a catalog that olmkit serves, and `subscribe` from the cluster's own catalogs.
"""
