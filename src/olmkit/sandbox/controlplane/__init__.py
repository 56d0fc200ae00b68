"""Running etcd, the API server, the controller manager and the scheduler."""
