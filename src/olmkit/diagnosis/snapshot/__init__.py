"""A cluster's objects at one moment, read live or from a dump."""
