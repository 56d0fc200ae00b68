"""The lifecycle of upstream OLM itself."""
