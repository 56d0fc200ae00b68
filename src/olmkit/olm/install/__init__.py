"""Bringing a cluster to a release of OLM, from any state."""
