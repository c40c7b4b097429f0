"""`calibrd serve --demo`: a month of simulated traffic, played through the real code."""
