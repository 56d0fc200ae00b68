"""Subscriptions: resolving a namespace into an InstallPlan, and reporting on it."""
