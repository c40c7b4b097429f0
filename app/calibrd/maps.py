"""From a version's plain numbers to the function that maps scores: its method's map, then its correction."""

from dataclasses import replace
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from calibrd.corrections import LARGEST_OFFSET, Correction
from calibrd.data.sample import Calibrated, Floats, Groups, Ints
from calibrd.errors import Problem
from calibrd.methods.binary.lines import limit_slopes, load_lines
from calibrd.methods.method import Map, Params
from calibrd.methods.multiclass.auto import is_blend
from calibrd.methods.multiclass.blend import load_blend
from calibrd.methods.table import find_method

FORMAT = 2  # of the params; raise it when a stored map would be read differently


class VersionMap(Protocol):
    def __call__(self, scores: Floats, groups: Groups, times: Ints | None = None, /) -> Calibrated:
        """`times` are epoch milliseconds, by default now. Only a seasonal version reads them."""


def load_map(params: Params) -> VersionMap:
    params, correction = _with_curve_in_table(params)
    method_map, correction = _with_weights_in_blend(params, correction)
    if not correction.to_params():
        return lambda scores, groups, times=None: method_map(scores, groups)
    return lambda scores, groups, times=None: correction(method_map(scores, groups), groups, times)


def load_method_map(params: Params) -> Map:
    """The map as it was fitted, without the correction."""
    return find_method(params["method"], params["kind"]).load(params, params["score_type"])


def interpolation_table(params: Params) -> tuple[Floats, Floats] | None:
    """The scores and probabilities whose straight lines are exactly the map, if it is stored so."""
    params, correction = _with_curve_in_table(params)
    return (params["knots"], params["values"]) if _is_table(params) and not correction.has_offsets else None


def is_seasonal(params: Params) -> bool:
    return "correction.weekly" in params


def with_correction(params: Params, correction: Correction) -> Params:
    """The same method's map under another correction."""
    kept = {key: value for key, value in params.items() if not key.startswith("correction.")}
    return kept | correction.to_params() | {"format": FORMAT}


def shifted(params: Params, log_odds: ArrayLike) -> Params:
    """The map with its odds multiplied by exp(`log_odds`): a number if binary, else one for each class.

    Later refits start from the shifted map, as they would from a new fit.
    """
    correction = Correction.from_params(params)
    shift = np.atleast_1d(np.asarray(log_odds, np.float64))
    correction = replace(correction, shift=shift if correction.shift is None else shift + correction.shift)
    return with_correction({key: value for key, value in params.items() if not key.startswith("origin.")}, correction)


def _with_weights_in_blend(params: Params, correction: Correction) -> tuple[Map, Correction]:
    """The method's map, and what is left to correct.

    A blend takes a correction that is the same for all rows before it normalises, in its own precision and layout.
    """
    if not is_blend(params) or correction.shift is None or correction.weekly is not None or correction.groups:
        return load_method_map(params), correction
    reweigh = partial(correction.class_masses, offsets=correction.shift.clip(-LARGEST_OFFSET, LARGEST_OFFSET))
    return load_blend(params, params["score_type"], reweigh), Correction(curve=correction.curve)


def _is_table(params: Params) -> bool:
    return find_method(params["method"], params["kind"]).load is load_lines


def _with_curve_in_table(params: Params) -> tuple[Params, Correction]:
    """A method's own table takes the correction's curve into its values, so that the curve costs nothing to serve."""
    if params["format"] > FORMAT:
        raise Problem("newer_format", "This version was fitted by a later release of calibrd. Upgrade this one.")
    correction = Correction.from_params(params)
    if correction.curve is None or not _is_table(params):
        return params, correction
    values = limit_slopes(params["knots"], np.interp(np.array(params["values"]), *correction.curve))
    return params | {"values": values}, replace(correction, curve=None)
