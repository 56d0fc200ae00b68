"""Superseded by `olmkit.http`."""

from olmkit.http import is_loopback

__all__ = ["is_loopback"]
