"""The lifecycle of an operator, on either OLM."""
