"""Calibration errors that need no bins: smECE and KDE-ECE."""

import math

import numpy as np
import scipy

from calibrd.data.sample import Bools, Floats, Groups, Ints

GRID = 4096
MIN_BANDWIDTH = 0.001
CHUNK_ROWS = 32_768  # keeps the temporaries in the processor's cache

_COARSEST_GRID = 64
_POINTS_AT_ONCE = 64 * GRID
_POINTS_PER_BANDWIDTH = 4  # a grid this fine moves smECE by a few parts in a thousand at most
_SECANT_STEPS = 40
_SILVERMAN = 1.06
_MIN_RADIUS = 1e-4  # below it the probabilities count as constant


def smooth_ece(probabilities: Floats, outcomes: Ints | Bools | Floats, weights: Floats | None = None) -> float:
    """smECE (Błasiok and Nakkiran 2023): the bandwidth h at which the smoothed residuals' absolute mass equals h.

    Parameters
    ----------
    probabilities : (n,) within [0, 1], in any order
    outcomes : (n,) 0/1, or the observed rate of a cell of rows
    weights : (n,) of any scale
    """
    residuals = outcomes - probabilities
    total = float(len(residuals) if weights is None else weights.sum())
    if weights is not None:
        residuals *= weights
    return float(_fixed_points(_spread(probabilities, residuals, GRID) / total)[0])


def smooth_eces(probabilities: Floats, residuals: Floats, subsets: Ints, totals: Floats) -> Floats:
    """The smECE of each of k subsets: (k,).

    Many subsets are mostly small, with wide bandwidths, so they start on a coarse grid, and only those whose
    bandwidth proves too narrow for it go on to a finer one.

    Parameters
    ----------
    probabilities, residuals, subsets : (n,) in any order: p, w·(y − p), and the number of the row's subset
    totals : (k,), each subset's weight, above 0
    """
    errors, pending = np.empty(len(totals)), np.arange(len(totals))
    size = max(min(_POINTS_AT_ONCE >> (len(totals) - 1).bit_length(), GRID), _COARSEST_GRID)
    if size < GRID:
        order = np.argsort(subsets, kind="stable")
        probabilities, residuals, subsets = probabilities[order], residuals[order], subsets[order]
    while len(pending):
        for first in range(0, len(pending), _POINTS_AT_ONCE // size):
            block = pending[first : first + _POINTS_AT_ONCE // size]
            rows = slice(*subsets.searchsorted([first, first + len(block)]) if len(block) < len(pending) else [None])
            grids = _spread(probabilities[rows], residuals[rows], size, subsets[rows] - first, len(block))
            errors[block] = _fixed_points(grids / totals[block, None])
        if size == GRID:
            break
        # Residuals of one sign cannot cancel, so their mass is the same on any grid.
        can_cancel = np.abs(np.bincount(subsets, residuals)) < np.bincount(subsets, np.abs(residuals))
        going = can_cancel & (errors[pending] * size < _POINTS_PER_BANDWIDTH)
        kept = going[subsets]
        probabilities, residuals, subsets = probabilities[kept], residuals[kept], (going.cumsum() - 1)[subsets[kept]]
        pending, size = pending[going], min(4 * size, GRID)
    return errors


def max_group_smece(
    probabilities: Floats, outcomes: Ints | Bools, weights: Floats | None, groups: Groups
) -> float | None:
    """The largest smECE within any one group, or None if no row is in a group."""
    residuals = outcomes - probabilities if weights is None else (outcomes - probabilities) * weights
    largest = []
    for _, codes in groups.values():
        rows = slice(None) if codes.min() >= 0 else np.flatnonzero(codes >= 0)
        totals = np.bincount(codes[rows], None if weights is None else weights[rows]).astype(np.float64)
        if totals.any():
            subsets = ((totals > 0).cumsum() - 1).clip(0)[codes[rows]]
            largest.append(float(smooth_eces(probabilities[rows], residuals[rows], subsets, totals[totals > 0]).max()))
    return max(largest, default=None)


def kde_ece(probabilities: Floats, weights: Floats, positives: Floats, rows: float) -> float:
    """KDE-ECE (Zhang, Kailkhura and Han 2020), with a triweight kernel mirrored at 0 and 1.

    Parameters
    ----------
    probabilities, weights, positives : (m,) cells, with their weight and the part of it labelled 1
    rows : the effective number of rows, which sets the kernel's radius by Silverman's rule
    """
    total = weights.sum()
    mean = weights @ probabilities / total
    radius = min(_SILVERMAN * math.sqrt(weights @ (probabilities - mean) ** 2 / total) * rows**-0.2, 1.0)
    if radius < _MIN_RADIUS:
        return float(abs(mean - positives.sum() / total))
    size = scipy.fft.next_fast_len(max(2048, math.ceil(10 / radius)), real=True)
    half = 1 - (np.arange(int(radius * size) + 1) / (radius * size)) ** 2
    # Smoothing with mirrors at both ends scales each cosine by the kernel's transform.
    transform = 2 * scipy.fft.rfft(half * half * half, 2 * size)[:size].real - 1
    grids = np.concatenate([_spread(probabilities, masses, size) for masses in (weights, positives)])
    density, hits = scipy.fft.idct(scipy.fft.dct(grids) * transform)
    return float(np.abs((np.arange(size) + 0.5) / size * density - hits).sum() / density.sum())


def _spread(places: Floats, masses: Floats, size: int, subsets: Ints | None = None, count: int = 1) -> Floats:
    """Shares each mass between the two nearest of `size` cell centres on [0, 1]. Returns (count, size)."""
    grids = np.zeros(count * size + 1)
    step = max(CHUNK_ROWS, len(grids))
    for first in range(0, len(places), step):
        rows = slice(first, first + step)
        position = (places[rows] * size - 0.5).clip(0, size - 1)
        cells = position.astype(np.intp)
        position -= cells
        position *= masses[rows]
        if subsets is not None:
            cells += subsets[rows] * size
        passed_on = np.bincount(cells, position, len(grids) - 1)
        grids[:-1] += np.bincount(cells, masses[rows], len(grids) - 1) - passed_on
        grids[1:] += passed_on
    return grids[:-1].reshape(count, size)


def _fixed_points(grids: Floats) -> Floats:
    """The bandwidth that equals the smoothed mass of each row of residuals, (k, size), by the secant method.

    The mass falls slowly with h, so ln(mass/h) is nearly straight in ln h, and its slope is never above −1.
    """
    count, size = grids.shape
    tolerance = 1e-6 * (GRID / size) ** 1.5  # in ln h; well within the grid's own error
    spectra, decay = scipy.fft.dct(grids, norm="ortho"), -((np.pi * np.arange(size)) ** 2) / 2
    results, pending, lowest = np.empty(count), np.arange(count), math.log(MIN_BANDWIDTH)
    # Smoothing leaves at least the net residual and at most the absolute mass.
    least, most = np.abs(grids.sum(axis=1)), np.abs(grids).sum(axis=1)
    low, high = np.log(np.maximum([least, most], MIN_BANDWIDTH))
    place, slope, last = (low + high) / 2, np.full(count, -1.3), None
    for _ in range(_SECANT_STEPS):
        # A Gaussian kernel reflected at 0 and 1 scales the j-th cosine by exp(−(πjh)²/2): nothing past j = 2/h.
        kept = min(size, int(2 / math.exp(place.min())) + 2)
        damping = np.exp(np.maximum(np.exp(2 * place)[:, None] * decay[:kept], -100))
        smoothed = scipy.fft.idct(spectra[pending, :kept] * damping, n=size, norm="ortho", overwrite_x=True)
        masses = np.minimum(np.abs(smoothed).sum(axis=1), most[pending])  # a kernel narrower than the grid rings
        gap = np.log(np.maximum(masses, 1e-300)) - place
        low, high = np.where(gap > 0, place, low), np.where(gap > 0, high, place)
        doubt = np.abs(gap)
        if last is not None:
            slope = np.minimum((gap - last[1]) / (place - last[0]), -1.0)
            doubt *= np.minimum(np.abs(last[1]), 1)  # a secant's error is about the product of the last two
        guess = place - gap / slope
        is_settled = (doubt <= tolerance) & (guess > lowest)
        results[pending] = np.where(is_settled, np.exp(guess), masses)
        going = ~is_settled & (high - low > tolerance) & ((place > lowest) | (gap > 0))
        if not np.count_nonzero(going):
            break
        guess = np.maximum(guess, lowest)
        is_inside = (low - tolerance <= guess) & (guess <= high + tolerance)
        last, place = (place[going], gap[going]), np.where(is_inside, guess, (low + high) / 2)[going]
        pending, low, high, slope = pending[going], low[going], high[going], slope[going]
    return results.clip(0, most)
