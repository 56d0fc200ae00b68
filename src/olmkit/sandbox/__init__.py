"""A local control plane with a simulated node."""
