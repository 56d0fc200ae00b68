"""What every controller runs on: a cache of the cluster, and a queue of keys."""
