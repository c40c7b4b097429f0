"""How good probabilities are. `report.evaluate` gives every figure, and `summary.summarise` the main three."""
