"""Explains why a ClusterExtension or a ClusterCatalog of OLM v1 is stuck.

`failures` reads one object's conditions, for doctor and for every wait.
"""
