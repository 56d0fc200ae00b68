"""OLM v0's resolver."""
