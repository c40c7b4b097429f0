"""Bounds on excess misclassification from excess surrogate risk (Ávila Pires and Szepesvári 2016).

A loss's *calibration function* δ(ε) is the least excess surrogate risk that is paid, at one input, for predicting a
class whose probability is ε below the best class's. It has nothing to do with calibrated probabilities.
"""

import math
import struct
from bisect import bisect_left
from collections.abc import Callable
from typing import Literal, NamedTuple

from calibrd.errors import BadData

Family = Literal["margin", "one_vs_all", "lee_lin_wahba", "liu", "zhang", "log_loss", "brier"]
Loss = Literal["hinge", "modulus", "squared", "truncated_squared", "exponential", "logistic"]
Curve = Callable[[float], float]

_BITS_OF_ONE = 0x3FF0000000000000


class CalibrationFunction(NamedTuple):
    """`delta` is convex and increasing on [0, 1]."""

    delta: Curve
    formula: str
    proven: bool = True


def _logistic(gap: float) -> float:
    if gap == 1:
        return math.log(2)
    if gap < 0.5:  # the form below cancels near 0, and this one near 1
        return gap * math.atanh(gap) + math.log1p(-gap * gap) / 2
    return ((1 + gap) * math.log1p(gap) + (1 - gap) * math.log1p(-gap)) / 2


_LINEAR = CalibrationFunction(lambda gap: gap, "ε")
_QUADRATIC = CalibrationFunction(lambda gap: gap * gap, "ε²")
_MARGIN: dict[Loss, CalibrationFunction] = {
    "hinge": _LINEAR,
    "modulus": _LINEAR,
    "squared": _QUADRATIC,
    "truncated_squared": _QUADRATIC,
    "exponential": CalibrationFunction(lambda gap: gap * gap / (1 + math.sqrt(1 - gap * gap)), "1 − √(1−ε²)"),
    "logistic": CalibrationFunction(_logistic, "((1+ε)·ln(1+ε) + (1−ε)·ln(1−ε))/2"),
}


def _scaled(factor: float, function: CalibrationFunction) -> CalibrationFunction:
    return CalibrationFunction(lambda gap: factor * function.delta(gap), f"{factor:g}·[{function.formula}]")


def calibration_function(family: Family, loss: Loss | None, classes: int) -> CalibrationFunction:
    """The δ of a loss, normalised as in docs/reference/risk-bound.md. Raises `BadData` where none is known."""
    if family == "liu" and loss in (None, "hinge"):
        return _LINEAR
    if family in ("liu", "log_loss", "brier"):
        if loss is not None:
            raise BadData("unexpected_loss", f"The family {family} fixes its own loss; leave out '{loss}'.", "loss")
        if family == "log_loss":
            return _MARGIN["logistic"]
        return _scaled(0.25 if classes == 2 else 0.5, _QUADRATIC)
    if loss is None:
        choices = "exponential, squared" if family == "zhang" else ", ".join(_MARGIN)
        raise BadData("missing_loss", f"The family {family} needs a loss: one of {choices}.", "loss")
    if family == "zhang":
        return _zhang(loss)
    if family == "lee_lin_wahba":
        return _lee_lin_wahba(loss, classes)
    if family == "one_vs_all":
        return _one_vs_all(loss, classes)
    if classes > 2:
        raise BadData(
            "no_known_bound",
            f"A margin loss has a known bound for 2 classes, not {classes}: with more, it is not always minimised by "
            "the best class. Use one_vs_all, lee_lin_wahba or log_loss.",
            "classes",
        )
    return _MARGIN[loss]


def _zhang(loss: Loss) -> CalibrationFunction:
    if loss == "exponential":
        return _MARGIN["logistic"]
    if loss == "squared":
        return _scaled(0.25, _QUADRATIC)
    detail = f"No bound is known for the family zhang with the {loss} loss; there is one for exponential and squared."
    raise BadData("no_known_bound", detail, "loss")


def _one_vs_all(loss: Loss, classes: int) -> CalibrationFunction:
    if classes > 2 and _MARGIN[loss] is _LINEAR:
        raise BadData(
            "no_known_bound",
            f"No bound exists for one_vs_all with the {loss} loss and {classes} classes: where no class has a "
            "probability above 1/2, a wrong prediction can have zero excess risk. Use a smooth loss or lee_lin_wahba.",
            "loss",
        )
    return _scaled(2, _MARGIN[loss])


def _lee_lin_wahba(loss: Loss, classes: int) -> CalibrationFunction:
    binary = _MARGIN[loss]
    if classes == 2 or binary is _LINEAR:
        return binary
    # The two classes at stake weigh up to 2−ε in this loss, not 1, so the binary δ would promise too much.
    return CalibrationFunction(
        lambda gap: (2 - gap) * binary.delta(gap / (2 - gap)),
        f"(2−ε)·b(ε/(2−ε)), where b(ε) = {binary.formula}",
        proven=loss != "logistic",
    )


def plain_bound(delta: Curve, excess_risk: float) -> float:
    """δ⁻¹(`excess_risk`), at most 1. It bounds the excess 0-1 risk by Jensen's inequality."""
    return _invert(delta, excess_risk)


def fast_rate_bound(delta: Curve, excess_risk: float, *, alpha: float, c: float) -> float:
    """The r that solves c·r^α·δ(r^(1−α)/(2c)) = `excess_risk` (Bartlett, Jordan and McAuliffe 2006), at most 1.

    It assumes the Mammen-Tsybakov condition: a classifier of excess 0-1 risk r picks a worse class than the best
    with probability at most c·r^α. It can be looser than `plain_bound`.
    """
    return _invert(lambda error: c * error**alpha * delta(min(1.0, error ** (1 - alpha) / (2 * c))), excess_risk)


def _invert(increasing: Curve, value: float) -> float:
    """The least float in [0, 1] at which `increasing` reaches `value`, or 1.

    Positive floats sort as their bits do, so bisecting the bits is as exact for 1e-100 as for 0.5.
    """

    def as_float(bits: int) -> float:
        return float(struct.unpack("d", struct.pack("q", bits))[0])

    return as_float(bisect_left(range(_BITS_OF_ONE), value, key=lambda bits: increasing(as_float(bits))))
