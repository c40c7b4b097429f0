"""What HKRR and HJZ share: where the patches start from, the stored map, and the search among settings."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Sample, ScoreType
from calibrd.methods.binary.logistic import PLATT
from calibrd.methods.grouped.catalogue import Catalogue
from calibrd.methods.grouped.fallback import fall_back, fit_plain, load_fallback, load_plain
from calibrd.methods.grouped.patches import Patches, RowReplay
from calibrd.methods.grouped.worst_group import WorstGroup
from calibrd.methods.method import Fitted, Map, Notice, Options, Params, nest, unnest
from calibrd.numerics.folds import Split, splits
from calibrd.numerics.links import sigmoid

SEARCH_WORK = 8e6  # rows × (groups per row + ROW_WORK), beyond which the search runs on a sample of the rows
ROW_WORK = 4
REPLAY_SETUP = 16  # what it costs to start replaying with numpy, measured in patches
FOLDS = 5
ENOUGH_HELD_ROWS = 5000

PatchSetting = dict[str, Any]


class PatchRows:
    """A sample as the patch algorithms need it. `start` holds the Platt curve that margins must pass through first."""

    def __init__(self, sample: Sample, catalogue: Catalogue, start: Params) -> None:
        self.sample = sample
        self.catalogue = catalogue
        self.probabilities = _load_start(start, sample.score_type)(sample.scores)
        self.of_group = catalogue.rows_of_groups(sample.groups, len(sample))
        self.total = float(len(sample) if sample.weights is None else sample.weights.sum())

    def weights(self, rows: Ints) -> Floats | None:
        return None if self.sample.weights is None else self.sample.weights.take(rows)

    def residuals(self, rows: Ints, probabilities: Floats) -> Floats:
        """w·(y − p) of `rows`, whose probabilities are given."""
        residuals = self.sample.labels.take(rows) - probabilities
        return residuals if self.sample.weights is None else residuals * self.sample.weights.take(rows)


class PatchFit(NamedTuple):
    patches: Patches
    warnings: tuple[Notice, ...] = ()


# Prepares once for some rows, and then fits any setting to them.
Algorithm = Callable[[PatchRows], Callable[[PatchSetting], PatchFit]]


def fit_patched(sample: Sample, algorithm: Algorithm, settings: Sequence[PatchSetting]) -> Fitted:
    """One setting is fitted as it is. Several compete, on held-out rows, with each other and plain recalibration."""
    catalogue = Catalogue.of(sample.groups)
    start = nest("start", PLATT.fit(sample, Options()).params) if sample.score_type == "margin" else {}
    setting, details = (
        (settings[0], {}) if len(settings) == 1 else _search(sample, catalogue, start, algorithm, settings)
    )
    if setting is None:
        reason = "No setting did better than plain recalibration in the worst group of the held-out rows, beyond chance"
        return fall_back(fit_plain(sample), catalogue, reason, {"setting": None, **details})
    patches, warnings = algorithm(PatchRows(sample, catalogue, start))(setting)
    if details:
        chosen = ", ".join(f"{name}={value}" for name, value in setting.items())
        detail = f"Of {len(settings)} settings, {chosen} left the least smECE in the worst group of the held-out rows."
        warnings += (Notice("setting_chosen", detail),)
    return Fitted(
        catalogue.params() | start | nest("patches", patches.params()),
        warnings,
        {"fallback": None, "setting": setting, "patches": len(patches.moves), **details},
    )


def _search(
    sample: Sample, catalogue: Catalogue, start: Params, algorithm: Algorithm, settings: Sequence[PatchSetting]
) -> tuple[PatchSetting | None, dict[str, Any]]:
    sample = _thinned(sample)
    folds = _folds(sample)
    if not folds:
        return None, {}
    held = sample.take(np.concatenate([rows for _, _, rows in folds]))
    if weights := [part.weights for _, part, _ in folds if part.weights is not None]:
        held = replace(held, weights=np.concatenate(weights))
    plain = [load_plain(fit_plain(seen), seen.score_type)(part.scores, {}).probabilities for seen, part, _ in folds]
    judge, best = WorstGroup(held, catalogue.rows_of_groups(held.groups, len(held)), np.concatenate(plain)), None
    if judge.finds_fault:
        fits = [algorithm(PatchRows(seen, catalogue, start)) for seen, _, _ in folds]
        tests = [PatchRows(part, catalogue, start) for _, part, _ in folds]
        for setting in settings:
            answers = [
                fit(setting).patches.replay(test.probabilities, test.of_group)
                for fit, test in zip(fits, tests, strict=True)
            ]
            if judge.improves(np.concatenate(answers)):
                best = setting
    return best, {"held_out_worst_group": judge.describe(catalogue.names())}


def _thinned(sample: Sample) -> Sample:
    work = ROW_WORK * len(sample) + sum(np.count_nonzero(codes >= 0) for _, codes in sample.groups.values())
    if work <= SEARCH_WORK:
        return sample
    return sample.take(np.flatnonzero(np.random.default_rng(0).random(len(sample)) < SEARCH_WORK / work))


def _folds(sample: Sample) -> list[Split]:
    """As many folds as it takes to hold out enough rows."""
    folds = []
    for split in splits(sample, FOLDS):
        if 0 < np.count_nonzero(split.seen.labels) < len(split.seen):
            folds.append(split)
        if sum(len(fold.rows) for fold in folds) >= ENOUGH_HELD_ROWS:
            break
    return folds


def _load_start(params: Params, score_type: ScoreType) -> Callable[[Floats], Floats]:
    if score_type == "margin":
        platt = PLATT.load(unnest("start", params), score_type)
        return lambda scores: platt(scores, {}).probabilities
    return sigmoid if score_type == "logit" else np.asarray


def load_patched(params: Params, score_type: ScoreType) -> Map:
    """Replays the stored patches, or serves the plain map if the fit fell back to it."""
    if "patches.steps" not in params:
        return load_fallback(params, score_type)
    catalogue, start = Catalogue.load(params), _load_start(params, score_type)
    patches = Patches.load(unnest("patches", params))
    replay_row = RowReplay(patches, catalogue.everyone + 1)
    few_rows = REPLAY_SETUP + len(patches.moves)  # a row in Python costs about as much as a patch in numpy

    def apply(scores: Floats, groups: Groups) -> Calibrated:
        catalogue.require(groups)
        probabilities = start(scores)
        if len(scores) > few_rows:
            return Calibrated(patches.replay(probabilities, catalogue.rows_of_groups(groups, len(scores))))
        rows = enumerate(probabilities.tolist())
        return Calibrated(np.array([replay_row(value, catalogue.groups_of_row(groups, row)) for row, value in rows]))

    return apply
