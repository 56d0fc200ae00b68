"""The streams of `kubectl exec`, `attach`, `cp` and `port-forward`, which the kubelet passes on.

`server.py` accepts a connection, over `spdy.py` or a WebSocket. `commands.py` and `ports.py` then
carry on the same way for both.
"""
