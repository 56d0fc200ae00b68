"""CustomResourceDefinitions: what a schema accepts and keeps, and when one may replace another."""
