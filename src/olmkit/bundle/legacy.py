"""Moved."""

from olmkit.bundle.layout import package_file, version_folders
from olmkit.bundle.metadata import metadata_by_name

__all__ = ["metadata_by_name", "package_file", "version_folders"]
