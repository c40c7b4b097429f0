"""calibrd: calibrated probabilities as a service."""

__version__ = "0.1.0"
