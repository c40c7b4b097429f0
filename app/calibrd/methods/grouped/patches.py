"""Ordered patches, the map that HKRR and HJZ fit: each moves the rows of one group that are by then in one bin."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from calibrd.data.sample import Floats, Ints
from calibrd.methods.method import Params

# What a step is added to: the probability; the log-odds; or the log-odds, doubled and less the row's previous step.
Update = Literal["shift", "odds", "optimistic"]


class Bins:
    """Equal bins over [0, 1]. An edge belongs to the bin above it, unless `closed_right`."""

    def __init__(self, count: int, closed_right: bool) -> None:
        inner = np.arange(1, count) / count
        self.count = count
        self.closed_right = closed_right
        self.edges: list[float] = (np.nextafter(inner, 1) if closed_right else inner).tolist()
        self._upper = np.array([*self.edges, np.inf])

    def of(self, probabilities: Floats) -> Ints:
        """As a search of the edges, but several times faster: the guess is right, or one too low."""
        bins = (probabilities * (self.count * (1 - 1e-9))).astype(np.intp)
        bins += probabilities >= self._upper.take(bins)
        return bins


class PatchState:
    """Rows' probabilities as the patches move them, for fitting and replaying alike."""

    def __init__(self, probabilities: Floats, bins: Bins, update: Update) -> None:
        self.probabilities = probabilities.astype(np.float64)
        self.bins = bins.of(probabilities).astype(np.min_scalar_type(bins.count))
        self._binning = bins
        self._update = update
        self._last_signs = np.zeros(len(probabilities), dtype=np.int8)

    def move(self, rows: Ints, step: float) -> tuple[Floats, Ints]:
        """Returns the new probabilities and bins of `rows`."""
        moved = self.probabilities.take(rows)
        if self._update == "shift":
            moved += step
            moved.clip(0, 1, out=moved)
        else:
            factors = np.array(_odds_factors(step, self._update))
            raised = moved * factors.take(self._last_signs.take(rows))
            moved = raised / (raised + (1 - moved))
            self._last_signs[rows] = 1 if step > 0 else -1
        bins = self._binning.of(moved)
        self.probabilities[rows] = moved
        self.bins[rows] = bins
        return moved, bins


def _odds_factors(step: float, update: Update) -> tuple[float, ...]:
    """Indexed by the sign of the row's previous step."""
    return tuple(math.exp(2 * step - last * abs(step) if update == "optimistic" else step) for last in (0, 1, -1))


@dataclass(slots=True)
class Patches:
    """Inputs are kept `input_floor` away from 0 and 1, and outputs `output_floor`."""

    bins: Bins
    update: Update
    input_floor: float
    output_floor: float
    moves: list[tuple[int, int, float]] = field(default_factory=list)  # group, bin, step
    bin_means: Floats = field(default_factory=lambda: np.empty(0))  # what each bin becomes at the end; < 0 to stay

    def params(self) -> Params:
        return {
            "bins": self.bins.count,
            "closed_right": self.bins.closed_right,
            "update": self.update,
            "input_floor": self.input_floor,
            "output_floor": self.output_floor,
            "cells": np.array([move[:2] for move in self.moves], dtype=np.int32).reshape(-1, 2),
            "steps": np.array([move[2] for move in self.moves], dtype=np.float64),
            "bin_means": self.bin_means,
        }

    @classmethod
    def load(cls, params: Params) -> Self:
        bins = Bins(params["bins"], params["closed_right"])
        moves = [(*cell, step) for cell, step in zip(params["cells"].tolist(), params["steps"].tolist(), strict=True)]
        return cls(bins, params["update"], params["input_floor"], params["output_floor"], moves, params["bin_means"])

    def start(self, probabilities: Floats) -> PatchState:
        """The state of rows with these probabilities (n,) before any patch."""
        return PatchState(probabilities.clip(self.input_floor, 1 - self.input_floor), self.bins, self.update)

    def replay(self, probabilities: Floats, rows_of_groups: list[Ints]) -> Floats:
        """The probabilities (n,) after every patch in turn, given the rows of each group."""
        state = self.start(probabilities)
        current = None
        for group, bin_, step in self.moves:
            if group != current:  # a run of patches to one group looks its rows up once
                current, rows = group, rows_of_groups[group]
                bins = state.bins.take(rows)
            cell = (bins == bin_).nonzero()[0]
            if len(cell):
                bins[cell] = state.move(rows.take(cell).astype(np.intp), step)[1]
        result = state.probabilities
        if len(self.bin_means):
            means = self.bin_means.take(state.bins)
            result = np.where(means < 0, result, means)
        return result.clip(self.output_floor, 1 - self.output_floor)


class RowReplay:
    """`Patches.replay` for one row, to the same bits, in time that grows only with the patches that move it.

    Bit i of a mask says that patch i is for that group, or that bin.
    """

    def __init__(self, patches: Patches, group_count: int) -> None:
        self._patches = patches
        self._group_masks = [0] * group_count
        self._bin_masks = [0] * patches.bins.count
        self._moves = patches.moves[::-1]  # the first patch has the highest bit, which is the cheapest to find
        for index, (group, bin_, _) in enumerate(self._moves):
            self._group_masks[group] |= 1 << index
            self._bin_masks[bin_] |= 1 << index
        self._factors = [_odds_factors(step, patches.update) for _, _, step in self._moves]
        self._bin_means = patches.bin_means.tolist()

    def __call__(self, probability: float, groups: list[int]) -> float:
        patches, edges, bin_masks = self._patches, self._patches.bins.edges, self._bin_masks
        shifts = patches.update == "shift"
        pending = last_sign = 0
        for group in groups:
            pending |= self._group_masks[group]
        probability = min(max(probability, patches.input_floor), 1 - patches.input_floor)
        while (index := (pending & bin_masks[bisect_right(edges, probability)]).bit_length() - 1) >= 0:
            pending &= (1 << index) - 1
            step = self._moves[index][2]
            if shifts:
                probability += step
                probability = 0.0 if probability < 0 else 1.0 if probability > 1 else probability
            else:
                raised = probability * self._factors[index][last_sign]
                probability = raised / (raised + (1 - probability))
                last_sign = 1 if step > 0 else -1
        if self._bin_means and (mean := self._bin_means[bisect_right(edges, probability)]) >= 0:
            probability = mean
        return min(max(probability, patches.output_floor), 1 - patches.output_floor)
