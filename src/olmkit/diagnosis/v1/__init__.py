"""Explains why a ClusterExtension or a ClusterCatalog of OLM v1 is stuck.

`failures` reads one object's conditions, for doctor and for every wait. `cluster` links v1's
objects, and the rules about `extensions` and about OLM v1's own `controllers` find causes there.
"""
