"""The built-in OLM."""
