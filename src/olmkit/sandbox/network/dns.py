"""Cluster DNS, which CoreDNS serves."""

from olmkit.objects import Object
from olmkit.sandbox.network import addresses

COREFILE = "Corefile"

RULES: list[Object] = [
    {
        "apiGroups": ["", "discovery.k8s.io"],
        "resources": ["endpoints", "endpointslices", "namespaces", "services"],
        "verbs": ["list", "watch"],
    }
]
"""What CoreDNS must be allowed."""


def corefile(kubeconfig: str, context: str, *, egress: bool) -> str:
    """Without `egress`, a name outside the cluster does not exist, and a lookup says so at once."""
    outside = f"forward . {addresses.UPLINK_DNS}" if egress else _NO_SUCH_NAME
    return f"""\
cluster.local in-addr.arpa {{
    bind {addresses.DNS_SERVICE}
    kubernetes {{
        kubeconfig {kubeconfig} {context}
        pods insecure
    }}
}}
. {{
    bind {addresses.DNS_SERVICE}
    {outside}
}}
"""


_NO_SUCH_NAME = """template ANY ANY {
        rcode NXDOMAIN
    }"""
