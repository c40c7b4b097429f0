"""Methods for one score per row."""

from calibrd.methods.binary.auto import AUTO
from calibrd.methods.binary.beta import BETA
from calibrd.methods.binary.diagram import NCS, POLY3, POLY4
from calibrd.methods.binary.histogram import BBQ, HISTOGRAM
from calibrd.methods.binary.identity import IDENTITY
from calibrd.methods.binary.isotonic import ISOTONIC
from calibrd.methods.binary.logistic import PLATT, TEMPERATURE
from calibrd.methods.binary.spline import SPLINE
from calibrd.methods.binary.venn_abers import VENN_ABERS

METHODS = (AUTO, IDENTITY, PLATT, ISOTONIC, SPLINE, POLY3, POLY4, NCS, HISTOGRAM, BBQ, BETA, VENN_ABERS, TEMPERATURE)
