"""Finding and downloading etcd and the Kubernetes servers."""
