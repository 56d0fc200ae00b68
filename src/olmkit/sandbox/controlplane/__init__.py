"""Running etcd, the API server and the controller manager."""
