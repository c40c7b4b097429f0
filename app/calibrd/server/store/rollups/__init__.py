"""Sums of the stored rows by time, from which figures are read quickly."""
