"""CatalogSources: reading their content, and the bundles in them."""
