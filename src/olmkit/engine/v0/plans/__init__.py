"""InstallPlans: turning bundles into steps, and applying them."""
