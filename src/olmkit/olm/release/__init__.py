"""A release of upstream OLM: where it comes from, and what it consists of."""
