"""A real Kubernetes control plane with a simulated or a real node, without privileges.

Each name loads on first use, so that the node's own processes stay small. None loads an HTTP
client, so that the servers can boot while the rest of olmkit loads.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from olmkit.sandbox.cluster import start as start
    from olmkit.sandbox.detached import down as down
    from olmkit.sandbox.detached import up as up
    from olmkit.sandbox.node.pod_inputs import missing_accounts as missing_accounts
    from olmkit.sandbox.node.pod_inputs import missing_inputs as missing_inputs
    from olmkit.sandbox.node.support import require_real_pods as require_real_pods
    from olmkit.sandbox.state import Pods as Pods
    from olmkit.sandbox.state import Sandbox as Sandbox
    from olmkit.sandbox.state import running as running

_MODULES = {
    "start": "cluster",
    **dict.fromkeys(("up", "down"), "detached"),
    **dict.fromkeys(("missing_accounts", "missing_inputs"), "node.pod_inputs"),
    "require_real_pods": "node.support",
    **dict.fromkeys(("Pods", "Sandbox", "running"), "state"),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
