"""Methods for one score per row."""
