"""The API server's validation, worked out with no cluster.

Each module's `validate` yields `FieldError`s, of which a rule in `lint/rules/` makes findings.
"""
