"""Sums over stored rows that can be added and subtracted, and from which a report can be made without the rows."""
