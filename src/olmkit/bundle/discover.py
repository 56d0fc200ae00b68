"""Moved."""

from olmkit.bundle.layout import find_packages, operators_in
from olmkit.bundle.package import assemble, load_package, update_graph

__all__ = ["assemble", "find_packages", "load_package", "operators_in", "update_graph"]
