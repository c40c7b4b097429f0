"""Names, versions and promotion."""
