"""The numerics: arrays in, arrays out. Nothing here imports web, database or job code."""
