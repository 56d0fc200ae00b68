"""What changes between two versions of an operator, and whether OLM can make the step."""
