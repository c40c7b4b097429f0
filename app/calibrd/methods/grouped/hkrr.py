"""HKRR (Hébert-Johnson, Kim, Reingold and Rothblum 2018), without the added noise and the shuffling."""

from functools import partial

import numpy as np
from pydantic import Field

from calibrd.data.sample import Floats, Sample
from calibrd.methods.grouped.patched import PatchFit, PatchRows, PatchSetting, fit_patched, load_patched
from calibrd.methods.grouped.patches import Bins, Patches, PatchState
from calibrd.methods.method import Fitted, Method, Notice, Options

ALPHAS = (0.1, 0.05, 0.025, 0.0125)  # the grid of Hansen, Devic, Nakkiran and Sharan (2024)
MAX_PATCHES = 100_000  # keeps a version small, and quick to serve


class HkrrOptions(Options):
    alpha: float | None = Field(
        None, ge=0.001, le=1, description="Patch the cells that are off by alpha/2 or more. Searched for if left out."
    )
    bins: int = Field(10, ge=1, le=100, description="Equal bins of probability.")
    min_cell: float = Field(30, ge=0, description="Leave alone a group's bin that has fewer rows than this.")
    max_sweeps: int = Field(100, ge=1, le=1000, description="The most passes over the groups.")
    round_to_bins: bool = Field(True, description="End by giving each row its bin's mean, as published.")


def fit_hkrr(sample: Sample, options: HkrrOptions) -> Fitted:
    """Patches with the `alpha` given, or with the best of the grid on held-out rows."""
    settings = [{"alpha": alpha} for alpha in (ALPHAS if options.alpha is None else [options.alpha])]
    return fit_patched(sample, lambda rows: partial(_sweep_until_calibrated, rows, options), settings)


def _sweep_until_calibrated(rows: PatchRows, options: HkrrOptions, setting: PatchSetting) -> PatchFit:
    patches = Patches(Bins(options.bins, closed_right=True), "shift", 0.0, 1 / (rows.total + 2))
    state = patches.start(rows.probabilities)
    residuals = rows.residuals(np.arange(len(rows.sample)), state.probabilities)
    warnings: tuple[Notice, ...] = ()
    groups, settled = len(rows.of_group), 0
    for visit in range(options.max_sweeps * groups):
        moves = _patch_group(rows, visit % groups, state, residuals, options, setting["alpha"])
        patches.moves += moves
        settled = 0 if moves else settled + 1
        if settled == groups or len(patches.moves) >= MAX_PATCHES:
            break
    if settled < groups:
        detail = f"HKRR was still patching when it stopped, after {len(patches.moves)} patches. Raise options.alpha."
        warnings = (Notice("not_converged", detail),)
    if options.round_to_bins:
        weights = rows.sample.weights
        totals = np.bincount(state.bins, weights, options.bins)
        sums = np.bincount(state.bins, state.probabilities * (1 if weights is None else weights), options.bins)
        patches.bin_means = np.divide(sums, totals, out=np.full(options.bins, -1.0), where=totals > 0)
    return PatchFit(patches, warnings)


def _patch_group(
    rows: PatchRows, group: int, state: PatchState, residuals: Floats, options: HkrrOptions, alpha: float
) -> list[tuple[int, int, float]]:
    """Moves each bin of the group, from the lowest, by its mean residual. Updates `state` and `residuals`."""
    members = rows.of_group[group].astype(np.intp)
    bins, count = state.bins.take(members), options.bins
    totals = np.bincount(bins, rows.weights(members), count).astype(np.float64)
    errors = np.bincount(bins, residuals.take(members), count)
    least = max(alpha / count * totals.sum(), options.min_cell)
    moves = []
    for bin_ in range(count):
        total, error = totals.item(bin_), errors.item(bin_)
        if total == 0 or total < least or abs(error / total) < alpha / 2:
            continue
        moves.append((group, bin_, error / total))
        positions = (bins == bin_).nonzero()[0]
        cell = members.take(positions)
        moved, new_bins = state.move(cell, error / total)
        residuals[cell] = new_residuals = rows.residuals(cell, moved)
        if error > 0:  # rows that have moved up are met again in their new bin
            bins[positions] = new_bins
            totals += np.bincount(new_bins, rows.weights(cell), count)
            errors += np.bincount(new_bins, new_residuals, count)
    return moves


HKRR = Method(
    "hkrr",
    "binary",
    "HKRR multicalibration: shifts each group's bins in turn until all are calibrated. Needs many rows per group.",
    fit_hkrr,
    load_patched,
    HkrrOptions,
    uses_groups=True,
    tunes_itself=True,
)
