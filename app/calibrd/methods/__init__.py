"""Calibration methods. `table.py` lists them."""
