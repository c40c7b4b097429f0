"""How good probabilities are. `table.METRICS` lists the figures, and `report.evaluate` computes them from rows."""
