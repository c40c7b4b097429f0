"""The hot path, and its cache of versions."""
