"""A real Kubernetes control plane with a simulated or a real node, without privileges.

Importing this loads no HTTP client, so that the servers can boot while the rest of olmkit loads.
"""

from olmkit.sandbox.cluster import start
from olmkit.sandbox.detached import down, up
from olmkit.sandbox.node.pod_inputs import missing_accounts, missing_inputs
from olmkit.sandbox.node.support import require_real_pods
from olmkit.sandbox.state import Pods, Sandbox, running

__all__ = [
    "Pods",
    "Sandbox",
    "down",
    "missing_accounts",
    "missing_inputs",
    "require_real_pods",
    "running",
    "start",
    "up",
]
