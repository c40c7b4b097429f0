"""The read-only web page at `/`."""
