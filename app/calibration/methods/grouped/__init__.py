"""Methods for binary scores whose probability may depend on a row's groups."""
