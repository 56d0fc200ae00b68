"""Images and the registries that hold them."""
