"""Binary methods that let a row's groups change its probability."""

from calibrd.methods.grouped.hjz import HJZ
from calibrd.methods.grouped.hkrr import HKRR
from calibrd.methods.grouped.multicalibrate import MULTICALIBRATE

METHODS = (MULTICALIBRATE, HKRR, HJZ)
