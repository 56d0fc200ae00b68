"""The simulated node, and what a real one would need to start a pod."""
