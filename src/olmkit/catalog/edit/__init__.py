"""The commands that write a catalog folder: build, add and remove."""
