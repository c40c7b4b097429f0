"""Methods for one score per class."""
