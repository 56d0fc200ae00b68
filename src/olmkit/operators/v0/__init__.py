"""Installing, upgrading and removing an operator through OLM v0's Subscriptions."""
