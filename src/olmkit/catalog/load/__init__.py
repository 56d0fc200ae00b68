"""Reading a catalog from any source: files, a SQLite index, a template or an image."""
