"""Natural cubic splines that go on in a straight line beyond their end knots."""

from collections.abc import Callable

import numpy as np

from calibrd.data.sample import Floats


def second_derivatives(knots: Floats) -> tuple[Floats, Floats]:
    """Two (m, m) matrices that act on a spline's values θ at m ≥ 2 knots (Green and Silverman 1994).

    The first gives the second derivatives at the knots. The second is the roughness: θᵀ·roughness·θ = ∫f″².
    """
    gaps = np.diff(knots)
    bends = np.diff(np.diff(np.eye(len(knots)), axis=0) / gaps[:, None], axis=0)
    overlap = np.diag((gaps[:-1] + gaps[1:]) / 3)
    inner = np.arange(len(overlap) - 1)
    overlap[inner, inner + 1] = overlap[inner + 1, inner] = gaps[1:-1] / 6
    curvature = np.linalg.solve(overlap, bends)
    return np.pad(curvature, ((1, 1), (0, 0))), bends.T @ curvature


def natural_spline(knots: Floats, values: Floats) -> Callable[[Floats], Floats]:
    """The spline through `values` (..., m) at m ≥ 2 increasing knots. It takes (n,) and gives (..., n)."""
    gaps, bend = np.diff(knots), values @ second_derivatives(knots)[0].T
    slope = np.diff(values) / gaps - gaps * (2 * bend[..., :-1] + bend[..., 1:]) / 6
    last_slope = slope[..., -1:] + gaps[-1] * bend[..., -2:-1] / 2
    none = np.zeros_like(last_slope)
    # Piece i serves points with i knots at or below them.
    origins = np.append(knots[0], knots)
    powers = (
        np.concatenate([none, np.diff(bend) / (6 * gaps), none], axis=-1),
        np.concatenate([none, bend / 2], axis=-1),
        np.concatenate([slope[..., :1], slope, last_slope], axis=-1),
        np.concatenate([values[..., :1], values], axis=-1),
    )

    def evaluate(points: Floats) -> Floats:
        pieces = knots.searchsorted(points, side="right")
        distance, result = points - origins.take(pieces), powers[0].take(pieces, axis=-1)
        for power in powers[1:]:
            result = result * distance + power.take(pieces, axis=-1)
        return result

    return evaluate


def well_spaced(points: Floats, least_gap: float) -> list[int]:
    """Which of the increasing `points` to keep as knots. Nearly equal knots would make the spline swing wildly."""
    kept = [0]
    for place, point in enumerate(points):
        if point - points[kept[-1]] >= least_gap:
            kept.append(place)
    return kept
