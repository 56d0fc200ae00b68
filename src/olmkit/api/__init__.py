"""What OLM's API means, as pure functions of its objects. Nothing here does I/O.

`csv`, `subscription` and `installplan` read one kind each, and `kinds` and `keys` name the kinds,
labels and annotations. `graph` is the upgrade graph, `installmode` relates install modes to
OperatorGroups, and `crd` applies and compares schemas. `grants` says who gets which RBAC rule, and
`rbac` and `privileges` compare permissions.
"""
