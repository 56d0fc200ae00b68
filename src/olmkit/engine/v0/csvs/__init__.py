"""ClusterServiceVersions: their phases, and the objects that run an operator."""
