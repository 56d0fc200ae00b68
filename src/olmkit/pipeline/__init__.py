"""The steps of `olmkit test`."""
