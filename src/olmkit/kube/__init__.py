"""A Kubernetes client that knows nothing of how OLM works.

Start at `client`, which reads and writes objects. `watch` keeps local copies of them, `wait` waits
for them to change, and `prune` deletes them. `config` and `credentials` follow kubectl's rules.
"""
