"""Samples, signatures and batches, and every check on arrays."""
