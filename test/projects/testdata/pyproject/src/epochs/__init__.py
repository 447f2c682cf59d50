"""Names epochs."""
