"""A binary map as a table: straight lines between points, level beyond the ends."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Floats
from calibrd.data.scores import conform
from calibrd.data.signature import Signature
from calibrd.errors import Conflict
from calibrd.maps import interpolation_table, is_seasonal, load_map
from calibrd.methods.method import Params
from calibrd.methods.table import find_method

Curve = Callable[[Floats], Floats]

# The promise is a relative 1e-6. A line is probed at its quarters, which show at least 3/4 of the error at a kink.
PROBES, TOLERANCE = np.array([0.25, 0.5, 0.75]), 0.7e-6
# Absolute errors that pass too. Near the first, float64 cannot hold six digits. The second is for a map that passes
# through such numbers on its way, so that its own rounding makes a staircase of millions of steps.
LEAST_ERRORS = (1e-312, 1e-18)
STRAIGHT = 1e-11  # a point this near to the line between its neighbours adds nothing
MOST_PARTS = 16  # that one line is cut into at a time, so that finding a step leaves few points behind
MOST_POINTS = 1_000_000
LARGEST = np.finfo(np.float64).max


class Table(NamedTuple):
    scores: Floats  # as they are sent, strictly increasing
    probabilities: Floats


def tabulate(params: Params, signature: Signature) -> Table:
    """Exact for a map that is stored as lines. Any other is cut into lines until each is within the tolerance."""
    if reason := why_no_table(params):
        raise _no_table(reason)
    exact = interpolation_table(params)
    if exact is not None and signature.scale is None:
        return Table(*exact)
    curve = curve_of(params, signature)
    scores = as_sent(_first_scores(params), signature)
    scores = np.unique(np.concatenate([scores, np.nextafter(scores, scores.min())]))
    for least_error in LEAST_ERRORS:
        if table := _refined(curve, Table(scores, curve(scores)), least_error):
            return _without_straight_runs(table)
    raise _no_table(f"it would take over {MOST_POINTS:,} points to follow its curve")


def is_costly_to_tabulate(params: Params, signature: Signature) -> bool:
    """Whether `tabulate` will cut a curve into lines, which can take seconds."""
    return not why_no_table(params) and (interpolation_table(params) is None or signature.scale is not None)


def why_no_table(params: Params) -> str | None:
    if params["kind"] != "binary":
        return "it is multiclass"
    if find_method(params["method"], "binary").uses_groups or "correction.attributes" in params:
        return "its probabilities depend on a row's groups"
    return "its probabilities depend on the hour of the week" if is_seasonal(params) else None


def curve_of(params: Params, signature: Signature) -> Curve:
    """From scores as they are sent to probabilities."""
    calibrate = load_map(params)
    return lambda scores: calibrate(conform(scores, signature, "scores"), {}).probabilities


def as_sent(scores: Floats, signature: Signature) -> Floats:
    """Finite scores on the calibrator's own scale, from those that its map takes."""
    if signature.scale == "log_probability":
        return np.log(scores, out=np.full(scores.shape, -746.0), where=scores > 0)
    return scores * 100 if signature.scale == "percent" else scores


def _no_table(reason: str) -> Conflict:
    return Conflict("no_table", f"This version is not one table of the score: {reason}. Export it as JSON.", "format")


def _first_scores(params: Params) -> Floats:
    """Every power of two, and every number of the map's own, among which are the scores where it steps or bends."""
    powers = np.ldexp(1.0, np.arange(-1074, 1024))
    own = [
        np.ravel(value)
        for key, value in params.items()
        if np.asarray(value).dtype.kind == "f" and not key.startswith(("reference.", "decision.", "origin."))
    ]
    scores: Floats = np.concatenate([powers, -powers, 1 - powers, [0, LARGEST, -LARGEST], *own])
    return scores.clip(0, 1) if params["score_type"] == "probability" else scores


def _refined(curve: Curve, table: Table, least_error: float) -> Table | None:
    found, count = [table], len(table.scores)
    lefts, rights = np.stack(table)[:, :-1], np.stack(table)[:, 1:]  # each line's ends: (score, probability), lines
    while lefts.size:
        probes = lefts[0] + PROBES[:, None] * (rights[0] - lefts[0])
        truth = curve(probes.ravel()).reshape(probes.shape)
        gaps, allowed = np.abs(_on_lines(probes, lefts, rights) - truth), TOLERANCE * truth + least_error
        errors = (np.minimum(gaps, MOST_PARTS**2 * allowed) / allowed).max(axis=0)
        too_far = errors > 1
        lefts, rights = lefts[:, too_far], rights[:, too_far]
        # A smooth curve's error falls with the square of a line's length.
        parts = np.minimum(np.ceil(1.02 * np.sqrt(errors[too_far])), MOST_PARTS).astype(np.intp)
        if (count := count + parts.sum() - len(parts)) > MOST_POINTS:
            return None
        lines, ends = np.repeat(np.arange(len(parts)), parts), np.cumsum(parts)
        shares = (np.arange(len(lines)) - (ends - parts)[lines]) / parts[lines]
        scores = lefts[0, lines] + shares * (rights[0] - lefts[0])[lines]
        starts = np.stack([scores, curve(scores) if len(scores) else scores])
        found.append(Table(*starts))
        stops = np.roll(starts, -1, axis=1)
        stops[:, ends - 1] = rights
        has_inside = np.nextafter(starts[0], stops[0]) < stops[0]
        lefts, rights = starts[:, has_inside], stops[:, has_inside]
    scores, probabilities = np.concatenate(found, axis=1)
    scores, firsts = np.unique(scores, return_index=True)
    return Table(scores, probabilities[firsts])


def _without_straight_runs(table: Table) -> Table:
    """Each pass may drop every other point, so that no point goes on the word of a neighbour that goes too."""
    points = np.stack(table)
    varied = np.flatnonzero(np.diff(points[1]))
    points = points[:, varied[0] : varied[-1] + 2] if len(varied) else points[:, [len(table.scores) // 2]]
    idle_passes, first = 0, 1
    while idle_passes < 2:
        inner = np.arange(first, points.shape[1] - 1, 2)
        (scores, truth), lefts, rights = points[:, inner], points[:, inner - 1], points[:, inner + 1]
        with np.errstate(over="ignore", invalid="ignore"):  # a line whose length overflows is not drawn
            is_straight = np.abs(_on_lines(scores, lefts, rights) - truth) <= STRAIGHT * truth
            is_straight &= np.isfinite(rights[0] - lefts[0])
        # A line that falls by many powers of ten loses the digits of its lower end to rounding.
        is_straight &= rights[1] >= 1e-6 * lefts[1]
        points = np.delete(points, inner[is_straight], axis=1)
        idle_passes, first = 0 if is_straight.any() else idle_passes + 1, 3 - first
    return Table(*points)


def _on_lines(scores: Floats, lefts: Floats, rights: Floats) -> Floats:
    """As every export reads the table. It forms no slope, which could overflow between two tiny scores."""
    values: Floats = lefts[1] + (rights[1] - lefts[1]) * ((scores - lefts[0]) / (rights[0] - lefts[0]))
    return values
