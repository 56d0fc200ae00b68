"""Rules over bundle files."""
