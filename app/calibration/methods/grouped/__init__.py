"""Binary methods that let a row's groups change its probability."""

from app.calibration.methods.grouped.hjz import HJZ
from app.calibration.methods.grouped.hkrr import HKRR
from app.calibration.methods.grouped.multicalibrate import MULTICALIBRATE

METHODS = (MULTICALIBRATE, HKRR, HJZ)
