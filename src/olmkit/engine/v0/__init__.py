"""The controllers of OLM v0's API."""
