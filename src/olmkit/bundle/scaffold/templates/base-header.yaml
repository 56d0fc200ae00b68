# The hand-written part of $package's ClusterServiceVersion. `olmkit bundle generate` adds the
# version, Deployments, permissions, CRDs, webhooks and examples, and keeps every field here.
