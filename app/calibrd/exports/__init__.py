"""Versions that travel: whole as JSON, or as a table of straight lines in SQL or ONNX."""
