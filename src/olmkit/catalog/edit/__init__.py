"""Writing catalog folders: `build` makes one, and `bundles` adds to it and removes from it."""
