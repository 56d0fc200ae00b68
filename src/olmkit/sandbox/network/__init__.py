"""Services, DNS and the pod network, and the API server's way to them."""
