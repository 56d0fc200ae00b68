"""A module for each command or group. Each loads only when it is run."""
