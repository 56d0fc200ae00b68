"""File-based catalogs and their upgrade graphs."""
