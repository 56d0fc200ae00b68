"""The built-in OLM: controllers for OLM's own API. `run.py` lists them."""
