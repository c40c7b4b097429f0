"""Stored predictions, labels and observations."""
