"""A real Kubernetes control plane with a simulated node, on loopback and without privileges."""

from olmkit.sandbox.cluster import start
from olmkit.sandbox.state import Sandbox

__all__ = ["Sandbox", "start"]
