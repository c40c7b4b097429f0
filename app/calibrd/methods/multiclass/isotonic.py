"""Mix-n-Match's isotonic methods (Zhang, Kailkhura and Han 2020): q_k ∝ g_k(p_k) + ε·p_k.

IRM fits one g to all the classes, IROvA one to each, and IROvA-TS does that after temperature scaling.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from calibrd.data.sample import Floats, Sample, ScoreType
from calibrd.data.weights import row_weights
from calibrd.methods.method import Fitted, Map, Method, Options, Params
from calibrd.methods.multiclass import temperature
from calibrd.methods.multiclass.rows import (
    KEEPS_CLASS,
    Transform,
    class_keeping_map,
    in_blocks,
    normalise,
    predict_argmax,
    probabilities_of,
    row_blocks,
)
from calibrd.numerics.links import BELOW_ONE
from calibrd.numerics.pooling import Pooled, isotonic_blocks

Corners = tuple[Floats, Floats]  # g is linear between these (p, g(p)), from p = 0 to p = 2

_SLOPE = 1e-9  # ε, which makes g strictly increasing
_VALUES_PER_SORT = 2**21


def _cells(cuts: Floats, values: Floats, counts: Floats | None) -> tuple[Floats, Floats]:
    """The total count and the largest of the `values` from each of the increasing `cuts` to the next."""
    if counts is None:
        values, running = np.sort(values), None
    else:
        order = np.argsort(values)
        values, running = values[order], np.append(0, np.cumsum(counts[order]))
    bounds = np.append(np.searchsorted(values, cuts), len(values))
    return np.diff(bounds if running is None else running[bounds]), np.where(np.diff(bounds), values[bounds[1:] - 1], 0)


def _corners(cuts: Floats, totals: Floats, positives: Floats, largest: Floats, sample: Sample) -> Corners:
    """The isotonic fit to cells of probabilities that begin at `cuts`.

    A step of g can begin only at a probability whose class was the label, so cells cut there lose nothing.
    """
    totals = np.maximum(totals, positives)  # a running sum can lose a very light row
    filled = totals > 0
    cuts, largest = cuts[filled], largest[filled]
    starts, rates = isotonic_blocks(Pooled(cuts, totals[filled], positives[filled]))
    ends = np.maximum.reduceat(largest, starts)
    knots, first = np.unique(np.concatenate([cuts[starts], ends, [0, 2]]), return_index=True)
    # A step with no label on it is not impossible: all of a row's classes together keep about one row in n.
    least = 1 / ((row_weights(sample).sum() + 2) * sample.scores.shape[1])
    return knots, np.maximum(np.concatenate([rates, rates, rates[[0, -1]]])[first], least)


def _label_cuts(at_label: Floats, counts: Floats) -> tuple[Floats, Floats]:
    cuts, cells = np.unique(np.append(at_label, 0), return_inverse=True)
    return cuts, np.bincount(cells, np.append(counts, 0)).astype(np.float64)


def _params(curves: Sequence[Corners]) -> Params:
    knots, values = (np.concatenate(arrays) for arrays in zip(*curves, strict=True))
    return {"knots": knots, "values": values, "sizes": np.array([len(knots) for knots, _ in curves])}


def _probabilities(sample: Sample, read: Transform, order: Literal["C", "F"]) -> Floats:
    probabilities = np.empty(sample.scores.shape, order=order)
    for rows in row_blocks(probabilities):
        probabilities[rows] = read(sample.scores[rows])
    return probabilities


def _as_sent(score_type: ScoreType) -> Transform:
    return lambda scores: probabilities_of(scores, score_type)


def _fit_irm(sample: Sample, options: Options) -> Fitted:
    probabilities = _probabilities(sample, _as_sent(sample.score_type), "C")
    classes = probabilities.shape[1]
    cuts, positives = _label_cuts(probabilities[np.arange(len(sample)), sample.labels], row_weights(sample))
    totals, largest = np.zeros(len(cuts)), np.zeros(len(cuts))
    for rows in row_blocks(probabilities, least_rows=max(_VALUES_PER_SORT, len(sample)) // classes):
        counts = None if sample.weights is None else np.repeat(sample.weights[rows], classes)
        part_totals, part_largest = _cells(cuts, probabilities[rows].ravel(), counts)
        totals, largest = totals + part_totals, np.maximum(largest, part_largest)
    return Fitted(_params([_corners(cuts, totals, positives, largest, sample)]))


def _one_versus_all(sample: Sample, read: Transform) -> Params:
    curves, counts = [], row_weights(sample)
    for label, column in enumerate(_probabilities(sample, read, "F").T):
        rows = np.flatnonzero(sample.labels == label)
        cuts, positives = _label_cuts(column[rows], counts[rows])
        totals, largest = _cells(cuts, column, sample.weights)
        curves.append(_corners(cuts, totals, positives, largest, sample))
    return _params(curves)


def _fit_irova(sample: Sample, options: Options) -> Fitted:
    return Fitted(_one_versus_all(sample, _as_sent(sample.score_type)))


def _fit_irova_ts(sample: Sample, options: temperature.TemperatureOptions) -> Fitted:
    tempered = temperature.fit(sample, options)
    curves = _one_versus_all(sample, temperature.temperature_scaling(tempered.params, sample.score_type))
    return Fitted(tempered.params | curves, tempered.warnings, tempered.details)


def _remapping(params: Params, read: Transform) -> Transform:
    """The function from a block of scores to its probabilities, through one curve or one for each class."""
    knots, values, sizes = params["knots"], params["values"], params["sizes"]
    widths, rises = np.diff(knots), np.diff(values)
    # Each curve's knots are padded to one power of two, so that all the classes take the same steps of a bisection.
    depth, starts = int(sizes.max() - 1).bit_length(), np.cumsum(sizes) - sizes
    padded_starts, padded = np.arange(len(sizes)) << depth, np.full((len(sizes) << depth) + 1, np.inf)
    padded[np.arange(len(knots)) + np.repeat(padded_starts - starts, sizes)] = knots

    def remap(scores: Floats) -> Floats:
        probabilities = np.ascontiguousarray(read(scores))
        left = np.zeros(probabilities.shape, np.intp) + padded_starts
        for level in reversed(range(depth)):
            is_past = padded[1 << level :].take(left) <= probabilities
            left += is_past * (1 << level)
        left += starts - padded_starts
        masses: Floats = (probabilities - knots.take(left)) / widths.take(left) * rises.take(left) + values.take(left)
        masses += _SLOPE * probabilities
        normalise(masses).clip(0.0, BELOW_ONE, out=masses)
        return masses

    return remap


def _load_irm(params: Params, score_type: ScoreType) -> Map:
    return class_keeping_map(_remapping(params, _as_sent(score_type)))


def _load_irova(params: Params, score_type: ScoreType) -> Map:
    read = temperature.temperature_scaling(params, score_type) if "sharpness" in params else _as_sent(score_type)
    remap = _remapping(params, read)
    return in_blocks(lambda scores: predict_argmax(remap(scores)))


IRM = Method(
    "irm",
    "multiclass",
    "One isotonic curve shared by all the classes' probabilities.",
    _fit_irm,
    _load_irm,
    guarantees=(KEEPS_CLASS,),
)
IROVA = Method(
    "irova", "multiclass", "An isotonic curve for each class. Needs many rows of each.", _fit_irova, _load_irova
)
IROVA_TS = Method(
    "irova_ts",
    "multiclass",
    "Temperature scaling, then an isotonic curve for each class.",
    _fit_irova_ts,
    _load_irova,
    temperature.TemperatureOptions,
)
