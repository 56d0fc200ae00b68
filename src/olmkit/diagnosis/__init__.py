"""Rules that name the cause of a stall from a snapshot of a cluster."""
