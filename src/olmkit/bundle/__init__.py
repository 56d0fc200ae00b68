"""Operator bundles and package folders."""
