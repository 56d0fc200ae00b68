"""What a test is given: the package, its older versions and its dependencies."""
