"""Reports on posted rows."""
