"""Binary methods that let a row's groups change its probability."""

from app.calibration.methods.grouped.multicalibrate import MULTICALIBRATE

METHODS = (MULTICALIBRATE,)
