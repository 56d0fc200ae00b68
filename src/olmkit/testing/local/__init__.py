"""An operator's own code, run as a local process in place of its pod."""
