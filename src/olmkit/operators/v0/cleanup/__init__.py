"""Removing an operator, and only what was made for it."""
