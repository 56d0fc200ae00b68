"""OperatorGroups: their targets, their roles and the APIs that they provide."""
