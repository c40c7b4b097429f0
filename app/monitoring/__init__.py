"""How stored predictions are faring: reports over any window, series, and each calibrator's status."""
