"""The addresses inside a sandbox with real pods. None of them exists outside it."""

from ipaddress import IPv4Network

SERVICE_RANGE = IPv4Network("10.96.0.0/16")
API_SERVICE, DNS_SERVICE = "10.96.0.1", "10.96.0.10"

POD_RANGE = IPv4Network("10.244.0.0/16")
ROUTER, NODE = "10.244.0.1", "10.244.0.2"
NODE_NAME = "sandbox"
API_PORT = 6443
"""The router's port that leads to the API server."""

# The link between the router and passt, with `egress`.
UPLINK, UPLINK_GATEWAY, UPLINK_DNS = "10.245.0.2", "10.245.0.1", "10.245.0.53"
