"""What OLM would install: constraints and the search over them."""
