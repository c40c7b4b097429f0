"""The sections of `python -m benchmarks`, and their instruments."""
