"""The rival servers. Each answers with the same isotonic map, and may run in an environment of its own."""
