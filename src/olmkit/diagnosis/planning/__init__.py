"""What a change would do to the installed operators: a newer cluster, or a new catalog.

`question` says what was asked. `offers` has the catalogs that each operator sees, and `futures`
follows OLM's resolvers through them. `versions` and `obstacles` judge an operator's bundles.
`cluster_upgrade` and `new_catalog` give the answers.

All of it is pure. `operators/planning.py` reads the catalogs and bundles into the snapshot.
"""
