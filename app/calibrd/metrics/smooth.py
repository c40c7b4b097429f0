"""Calibration errors that need no bins: smECE and KDE-ECE."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.fft import dct, idct

from calibrd.data.sample import Bools, Floats, Groups, Ints

GRID = 4096
MIN_BANDWIDTH = 0.001
CHUNK_ROWS = 32_768  # keeps the temporaries in the processor's cache

_DECAY = -((np.pi * np.arange(GRID)) ** 2) / 2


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
    return _fixed_point(_spread(probabilities, residuals, GRID)[0] / total)


def max_group_smece(
    probabilities: Floats, outcomes: Ints | Bools, weights: Floats | None, groups: Groups
) -> float | None:
    """The largest smECE within any one group, or None if no row is in a group."""
    grids = list(_group_residuals(probabilities, outcomes, weights, groups))
    worst = None
    for grid in grids:
        # Smoothing more never adds mass, so a group whose mass at the worst bandwidth so far is less cannot be worse.
        if worst is None or _smoothed_mass(dct(grid, norm="ortho"), max(worst, MIN_BANDWIDTH)) > worst:
            worst = _fixed_point(grid)
    return worst


def kde_ece(probabilities: Floats, weights: Floats, positives: Floats, rows: float) -> float:
    """KDE-ECE (Zhang, Kailkhura and Han 2020), with a triweight kernel mirrored at 0 and 1.

    Parameters
    ----------
    probabilities, weights, positives : (m,) cells, with their weight and the part of it labelled 1
    rows : the effective number of rows, which sets the kernel's radius by Silverman's rule
    """
    total = weights.sum()
    mean = weights @ probabilities / total
    radius = min(1.06 * math.sqrt(weights @ (probabilities - mean) ** 2 / total) * rows**-0.2, 1.0)
    if radius < 1e-4:
        return float(abs(mean - positives.sum() / total))
    size = max(2048, math.ceil(10 / radius))
    reach = int(radius * size)
    kernel = (1 - (np.arange(-reach, reach + 1) / (radius * size)) ** 2) ** 3
    density, hits = (
        np.convolve(np.pad(_spread(probabilities, masses, size)[0], reach, mode="symmetric"), kernel, mode="valid")
        for masses in (weights, positives)
    )
    return float(np.abs((np.arange(size) + 0.5) / size * density - hits).sum() / density.sum())


def _group_residuals(
    probabilities: Floats, outcomes: Ints | Bools, weights: Floats | None, groups: Groups
) -> Iterator[Floats]:
    residuals = outcomes - probabilities
    if weights is not None:
        residuals *= weights
    for attribute in groups.values():
        lanes = attribute.codes.astype(np.intp) + 1
        totals = np.bincount(lanes, weights, len(attribute.values) + 1)
        grids = _spread(probabilities, residuals, GRID, lanes, len(totals))
        yield from (grid / total for grid, total in zip(grids[1:], totals[1:], strict=True) if total > 0)


def _spread(places: Floats, masses: Floats, size: int, lanes: Ints | None = None, lane_count: int = 1) -> Floats:
    """Shares each mass between the two nearest of `size` cell centres on [0, 1]. Returns (lane_count, size)."""
    grids = np.zeros(lane_count * size + 1)
    step = max(CHUNK_ROWS, len(grids))
    for first in range(0, len(places), step):
        rows = slice(first, first + step)
        position = places[rows] * size
        position -= 0.5
        cells = position.clip(0, size - 1, out=position).astype(np.intp)
        position -= cells
        position *= masses[rows]
        if lanes is not None:
            cells += lanes[rows] * size
        passed_on = np.bincount(cells, position, len(grids) - 1)
        grids[:-1] += np.bincount(cells, masses[rows], len(grids) - 1) - passed_on
        grids[1:] += passed_on
    return grids[:-1].reshape(lane_count, size)


def _fixed_point(residuals: Floats) -> float:
    """The mass falls slowly with h, so ln(mass/h) is nearly straight in ln h and a few secant steps find its root."""
    spectrum = dct(residuals, norm="ortho")
    mass = _smoothed_mass(spectrum, MIN_BANDWIDTH)
    if mass <= MIN_BANDWIDTH:
        return mass
    place, gap, slope = math.log(MIN_BANDWIDTH), math.log(mass / MIN_BANDWIDTH), -1.5
    low, high = place, math.log(mass)
    for _ in range(40):
        guess = place - gap / slope
        if not low < guess <= high:
            guess = (low + high) / 2
        mass = max(_smoothed_mass(spectrum, math.exp(guess)), 1e-300)
        new_gap = math.log(mass) - guess
        if abs(new_gap) < 1e-6 or high - low < 1e-6:
            break
        low, high = (guess, high) if new_gap > 0 else (low, guess)
        place, gap, slope = guess, new_gap, min((new_gap - gap) / (guess - place), -1.0)
    return mass


def _smoothed_mass(spectrum: Floats, bandwidth: float) -> float:
    """A Gaussian kernel reflected at 0 and 1 scales the k-th cosine by exp(−(πkh)²/2): nothing past k = 2/h."""
    kept = min(GRID, int(2 / bandwidth) + 2)
    damped = np.zeros(GRID)
    np.multiply(spectrum[:kept], np.exp(_DECAY[:kept] * bandwidth**2), out=damped[:kept])
    return float(np.abs(idct(damped, norm="ortho", overwrite_x=True)).sum())
