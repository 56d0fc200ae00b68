"""PackageManifests: the catalogs' packages, as an aggregated API."""
