"""Dependency resolution: which bundles OLM would install, or why it would install none."""
