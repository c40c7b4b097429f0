"""Methods for one score per row."""

from app.calibration.methods.binary.auto import AUTO
from app.calibration.methods.binary.beta import BETA
from app.calibration.methods.binary.diagram import NCS, POLY3, POLY4
from app.calibration.methods.binary.histogram import BBQ, HISTOGRAM
from app.calibration.methods.binary.identity import IDENTITY
from app.calibration.methods.binary.isotonic import ISOTONIC
from app.calibration.methods.binary.logistic import PLATT, TEMPERATURE
from app.calibration.methods.binary.spline import SPLINE
from app.calibration.methods.binary.venn_abers import VENN_ABERS

METHODS = (AUTO, IDENTITY, PLATT, ISOTONIC, SPLINE, POLY3, POLY4, NCS, HISTOGRAM, BBQ, BETA, VENN_ABERS, TEMPERATURE)
