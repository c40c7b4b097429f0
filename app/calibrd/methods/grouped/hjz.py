"""HJZ (Haghtalab, Jordan and Zhao 2023): an adversary names a miscalibrated cell, and a learner moves it."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
from pydantic import Field

from calibrd.data.sample import Floats, Sample
from calibrd.errors import BadData
from calibrd.methods.grouped.packing import Packing
from calibrd.methods.grouped.patched import PatchFit, PatchRows, PatchSetting, fit_patched, load_patched
from calibrd.methods.grouped.patches import Bins, Patches, Update
from calibrd.methods.method import Fitted, Method, Options

Learner = Literal["hedge", "optimistic_hedge", "prod", "gradient_descent"]
Adversary = Literal["best_response", "hedge", "optimistic_hedge"]

# What each learner moves, and how far at the rate η.
LEARNERS: dict[Learner, tuple[Update, Callable[[float], float]]] = {
    "hedge": ("odds", lambda rate: rate / 2),
    "optimistic_hedge": ("optimistic", lambda rate: rate / 2),
    "prod": ("odds", lambda rate: -math.log1p(-rate / 2)),
    "gradient_descent": ("shift", lambda rate: rate / 4),
}
FLOORS, FLOOR_PER_RATE = (1e-15, 1e-3), 0.01  # set by judgement
ADVERSARY_RATE = 100
DEFAULT_DECAY = 0.9
# The grid of Hansen, Devic, Nakkiran and Sharan (2024).
GRID: list[PatchSetting] = [
    *(
        {"learner": learner, "adversary": "best_response", "decay": decay}
        for learner in LEARNERS
        for decay in (0.9, 0.95)
    ),
    *(
        {"learner": player, "adversary": player, "decay": decay, "adversary_decay": adversary_decay}
        for player in ("hedge", "optimistic_hedge")
        for decay in (0.9, 0.95)
        for adversary_decay in (0.9, 0.95, 0.98)
    ),
]


class HjzOptions(Options):
    """The first four are searched for, unless any of them is given."""

    learner: Learner | None = Field(None, description="How a cell is moved. Otherwise hedge.")
    adversary: Adversary | None = Field(None, description="How a cell is picked. Otherwise best_response.")
    decay: float | None = Field(
        None, gt=0, le=1, description="The learner's rate in round t is decay^t. Otherwise 0.9."
    )
    adversary_decay: float | None = Field(None, gt=0, le=1, description="The same for a hedging adversary.")
    rounds: int = Field(30, ge=1, le=1000, description="Each round makes one patch.")
    bins: int = Field(10, ge=1, le=100, description="Equal bins of probability.")


def fit_hjz(sample: Sample, options: HjzOptions) -> Fitted:
    """Plays the game with the setting given, or with the best of the grid on held-out rows."""
    given = options.model_dump(exclude={"rounds", "bins"}, exclude_none=True)
    setting = {"learner": "hedge", "adversary": "best_response", "decay": DEFAULT_DECAY} | given
    if setting["adversary"] != "best_response":
        setting.setdefault("adversary_decay", DEFAULT_DECAY)
    elif "adversary_decay" in given:
        detail = "options.adversary_decay needs options.adversary to be hedge or optimistic_hedge."
        raise BadData("bad_option", detail, "options.adversary_decay")
    return fit_patched(sample, lambda rows: _Game(rows, options).play, [setting] if given else GRID)


class _Game:
    def __init__(self, rows: PatchRows, options: HjzOptions) -> None:
        self._rows, self._rounds = rows, options.rounds
        self._bins = Bins(options.bins, closed_right=False)
        self._packing = Packing(rows.catalogue.sizes)
        self._packed = self._packing.pack(rows.catalogue.columns(rows.sample.groups, len(rows.sample)))
        # Steps in log-odds cannot bring a row back from 0 or 1. The floor is lower where it would swamp rare events.
        rate = float(np.average(rows.sample.labels, weights=rows.sample.weights))
        self._floor = float(np.clip(FLOOR_PER_RATE * min(rate, 1 - rate), *FLOORS))
        start = self._no_patches("odds").start(rows.probabilities)
        residuals = rows.residuals(np.arange(len(rows.sample)), start.probabilities)
        self._first_errors = self._packing.sums(self._packed, residuals, start.bins, options.bins)

    def _no_patches(self, update: Update) -> Patches:
        return Patches(self._bins, update, self._floor, min(self._floor, 1 / (self._rows.total + 2)))

    def play(self, setting: PatchSetting) -> PatchFit:
        """Makes one patch in each round."""
        rows, count = self._rows, self._bins.count
        update, step_at = LEARNERS[setting["learner"]]
        patches = self._no_patches(update)
        state, errors = patches.start(rows.probabilities), self._first_errors.copy()
        pick = _adversary(setting)
        for round_ in range(1, self._rounds + 1):
            index, sign = pick(errors.ravel() / rows.total, round_)
            group, bin_ = divmod(index, count)
            step = sign * step_at(setting["decay"] ** round_)
            patches.moves.append((group, bin_, step))
            members = rows.of_group[group]
            cell = members.take((state.bins.take(members) == bin_).nonzero()[0]).astype(np.intp)
            # Only the cell's rows change, so only their part of every group's errors is summed again.
            before = rows.residuals(cell, state.probabilities.take(cell))
            moved, bins = state.move(cell, step)
            after = rows.residuals(cell, moved)
            left = (bins != bin_).nonzero()[0]
            changes = np.concatenate([np.where(bins == bin_, after - before, after), -before.take(left)])
            packed = self._packed.take(np.concatenate([cell, cell.take(left)]), axis=1)
            errors += self._packing.sums(packed, changes, np.concatenate([bins, np.full(len(left), bin_)]), count)
        return PatchFit(patches)


def _adversary(setting: PatchSetting) -> Callable[[Floats, int], tuple[int, int]]:
    """Takes each cell's share of the summed residuals and the round. Gives a cell, and the way to move it."""
    random = np.random.default_rng(0)
    log_weights: Floats = np.zeros(1)  # of moving a cell up; those of moving it down are their negatives
    last_errors: Floats = np.zeros(1)

    def respond(errors: Floats, round_: int) -> tuple[int, int]:
        cell = int(np.abs(errors).argmax())
        return cell, 1 if errors[cell] >= 0 else -1

    def hedge(errors: Floats, round_: int) -> tuple[int, int]:
        nonlocal log_weights, last_errors
        payoffs = 2 * errors - last_errors if setting["adversary"] == "optimistic_hedge" else errors
        log_weights = log_weights + ADVERSARY_RATE * setting["adversary_decay"] ** round_ / 2 * payoffs
        last_errors = errors
        both = np.concatenate([log_weights, -log_weights])
        cumulative = np.exp(both - both.max()).cumsum()
        down, cell = divmod(int(cumulative.searchsorted(random.random() * cumulative[-1])), len(errors))
        return cell, -1 if down else 1

    return respond if setting["adversary"] == "best_response" else hedge


HJZ = Method(
    "hjz",
    "binary",
    "HJZ multicalibration: a game in which one player finds a group's worst bin and the other nudges it.",
    fit_hjz,
    load_patched,
    HjzOptions,
    uses_groups=True,
    tunes_itself=True,
)
