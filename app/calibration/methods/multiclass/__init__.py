"""Methods for scores with a column per class."""

from app.calibration.methods.multiclass.auto import AUTO
from app.calibration.methods.multiclass.ccac import CCAC, CCAC_S, CCAC_T
from app.calibration.methods.multiclass.ets import ETS
from app.calibration.methods.multiclass.identity import IDENTITY
from app.calibration.methods.multiclass.isotonic import IRM, IROVA, IROVA_TS
from app.calibration.methods.multiclass.scaling import DIRICHLET, MATRIX, SMS, VECTOR
from app.calibration.methods.multiclass.temperature import TEMPERATURE

METHODS = (AUTO, IDENTITY, TEMPERATURE, ETS, IRM, IROVA, IROVA_TS, VECTOR, MATRIX, DIRICHLET, SMS, CCAC, CCAC_S, CCAC_T)
