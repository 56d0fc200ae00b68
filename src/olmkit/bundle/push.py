"""Moved."""

from olmkit.bundle.image import push_bundle

__all__ = ["push_bundle"]
