"""Removing OLM without its help, since it may not be running."""
