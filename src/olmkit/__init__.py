"""Install, test and debug Kubernetes operators that ship through OLM."""
