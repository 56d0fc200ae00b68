"""Making a catalog's blobs from bundles and packages, as opm does."""
