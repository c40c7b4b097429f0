"""Following a map that changes, and noticing when it has."""
