"""What OLM's API means, as pure functions of its objects. Nothing here does I/O.

`csv`, `subscription` and `installplan` read one kind each, and `kinds` and `keys` name the kinds,
labels and annotations. `graph` is the upgrade graph, `installmode` relates install modes to
OperatorGroups, `rbac` and `privileges` compare permissions, and `crd` applies and compares schemas.
"""
