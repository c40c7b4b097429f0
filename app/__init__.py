"""calibrd: calibrated probabilities as a service."""
