"""Methods for scores with a column per class."""

from app.calibration.methods.multiclass.auto import AUTO
from app.calibration.methods.multiclass.identity import IDENTITY
from app.calibration.methods.multiclass.temperature import TEMPERATURE

METHODS = (AUTO, IDENTITY, TEMPERATURE)
