"""Fixtures for testing an operator with pytest."""
