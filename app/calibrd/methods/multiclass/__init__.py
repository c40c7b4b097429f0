"""Methods for scores with a column per class."""

from calibrd.methods.multiclass.auto import AUTO
from calibrd.methods.multiclass.ccac import CCAC, CCAC_S, CCAC_T
from calibrd.methods.multiclass.ets import ETS
from calibrd.methods.multiclass.identity import IDENTITY
from calibrd.methods.multiclass.isotonic import IRM, IROVA, IROVA_TS
from calibrd.methods.multiclass.scaling import DIRICHLET, MATRIX, SMS, VECTOR
from calibrd.methods.multiclass.temperature import TEMPERATURE

METHODS = (AUTO, IDENTITY, TEMPERATURE, ETS, IRM, IROVA, IROVA_TS, VECTOR, MATRIX, DIRICHLET, SMS, CCAC, CCAC_S, CCAC_T)
