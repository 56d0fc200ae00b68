"""The two nodes: one that simulates pods, and one that runs them under the kubelet."""
