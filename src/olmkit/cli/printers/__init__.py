"""Results, findings and progress, as text and in the formats of CI systems."""
