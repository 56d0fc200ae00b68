"""Reviewing and approving InstallPlans."""
