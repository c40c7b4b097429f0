"""Names that have moved."""

from calibrd.metrics.forecasts import uncalibrated
from calibrd.metrics.report import summarise

__all__ = ["summarise", "uncalibrated"]
