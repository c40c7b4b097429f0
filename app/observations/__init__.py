"""Logged predictions, late labels and uploaded observations."""
