"""The clusters that tests run on, and what a test makes there."""
