"""A real Kubernetes control plane with a simulated node, on loopback and without privileges.

Importing this loads no HTTP client, so that the servers can boot while the rest of olmkit loads.
"""

from olmkit.sandbox.cluster import start
from olmkit.sandbox.detached import down, up
from olmkit.sandbox.node.pod_inputs import missing_accounts, missing_inputs
from olmkit.sandbox.state import Sandbox, running

__all__ = ["Sandbox", "down", "missing_accounts", "missing_inputs", "running", "start", "up"]
