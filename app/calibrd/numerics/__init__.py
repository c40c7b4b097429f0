"""Mathematics that several methods and metrics share."""
