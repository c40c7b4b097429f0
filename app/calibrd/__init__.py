"""Turns a classifier's scores into probabilities that can be acted on, and keeps them true in production.

>>> import calibrd
>>> calibrator = calibrd.fit([0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1])
>>> calibrd.evaluate(calibrator.predict([0.2, 0.4, 0.7]), [0, 0, 1]).auroc
1.0

`Client` talks to the service, and `calibrd.sklearn.CalibratedClassifier` wraps a scikit-learn classifier.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from calibrd.errors import (
    BadData,
    Conflict,
    Forbidden,
    NotFound,
    Problem,
    TimedOut,
    TooLarge,
    Unauthorized,
    Unavailable,
    UnknownFormat,
    Unreachable,
)

__version__ = "0.2.0"

__all__ = [
    "Backtest",
    "BadData",
    "Calibrator",
    "Client",
    "Conflict",
    "Forbidden",
    "NotFound",
    "Problem",
    "Report",
    "TimedOut",
    "TooLarge",
    "Unauthorized",
    "Unavailable",
    "UnknownFormat",
    "Unreachable",
    "adjust",
    "backtest",
    "compare",
    "evaluate",
    "fit",
    "load",
]

if TYPE_CHECKING:
    from calibrd.backtesting import backtest
    from calibrd.calibrator import Calibrator
    from calibrd.client import Client
    from calibrd.drift.backtest_result import Backtest
    from calibrd.library import adjust, compare, evaluate, fit, load
    from calibrd.report import Report
else:
    # Each is imported on first use, so that a command starts without numpy, and a fit without an HTTP client.
    _MODULES = {
        "Backtest": "drift.backtest_result",
        "Calibrator": "calibrator",
        "Client": "client",
        "Report": "report",
        "adjust": "library",
        "backtest": "backtesting",
        "compare": "library",
        "evaluate": "library",
        "fit": "library",
        "load": "library",
    }

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'calibrd' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"calibrd.{_MODULES[name]}"), name)
        return value

    def __dir__():
        return sorted({*globals(), *__all__})
