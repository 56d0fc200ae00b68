"""The container runtime that the kubelet calls: an adapter from the CRI to crun.

Start at `runtime.py`, which answers the kubelet. `pod.py` holds a pod's namespaces, and
`container.py` runs a container in them. `spec.py` and `mounts.py` decide what a container may do
and see. `users.py`, `permissions.py` and `setuid.py` make the node's one id act as many.
`streaming/` serves `kubectl exec`, `attach` and `port-forward`.
"""
