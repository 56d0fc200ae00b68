"""Argument parsing and rendering. Nothing else in olmkit prints."""
