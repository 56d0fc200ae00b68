"""Finding and downloading the sandbox's programs."""
