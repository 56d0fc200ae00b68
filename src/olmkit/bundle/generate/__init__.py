"""Making a bundle from plain manifests, as `operator-sdk generate bundle` does."""
