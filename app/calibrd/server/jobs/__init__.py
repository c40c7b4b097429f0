"""Refits and their schedules. The only importer of the job engine."""
