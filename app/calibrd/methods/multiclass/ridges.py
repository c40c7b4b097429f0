"""The scaling methods' ridges, shaped as a `Regression`'s coefficients, and the search for ODIR's strength."""

from dataclasses import replace

import numpy as np

from calibrd.data.sample import Floats
from calibrd.methods.multiclass.regression import Regression, RidgePath

FREE = 1e-4  # a ridge that only keeps separable data finite
_MOST_SEARCHED_CLASSES = 128
_SEARCH_TOLERANCE, _SEARCH_STEPS = 5e-5, 30
_STRONGEST_RIDGE_PER_ROW = 3  # far above the likelihood's curvature, so the matrix is all but diagonal
# These are set by judgement.
_WEAKEST_RIDGE, _RIDGE_STEP = 0.05, 7
_CLEARLY_WORSE = 0.002  # as a share of the best held-out log-loss
_MOST_INTERCEPT_RIDGE = 2.0


def ridge_by_part(problem: Regression, diagonal: Floats | float, matrix: float, intercept: Floats | float) -> Floats:
    """A ridge shaped as the coefficients (K, K + 2): each class's own slope, its row of the matrix, its intercept."""
    ridge = np.full(problem.shape, matrix)
    ridge[:, 0], ridge[:, -1] = diagonal, intercept
    return ridge


def free_ridge(problem: Regression) -> Floats:
    """Per class. One without rows would have its probability driven to 0, so it gets a real prior."""
    return np.where(np.bincount(problem.labels, minlength=problem.shape[0]) > 0, FREE, 1.0)


def odir_ridge(problem: Regression, off_diagonal: float, intercept: float) -> Floats:
    """The off-diagonal and intercept regularisation of Kull et al. (2019)."""
    return ridge_by_part(problem, 0, off_diagonal, intercept) + free_ridge(problem)[:, None]


def _for_search(problem: Regression) -> tuple[Regression, float]:
    """The problem to try penalties on, and the share of the rows that its matrix is fitted for.

    Each class's row of the matrix trades bias for variance nearly on its own. So when classes are many, only a draw
    of them get theirs. Unlike a draw of the rows or the features, this does not shift the best penalty.
    """
    classes = problem.shape[0]
    if classes <= 2 * _MOST_SEARCHED_CLASSES:
        return problem, 1.0
    chances = np.bincount(problem.labels, problem.counts / problem.counts.sum(), classes) + 1e-9
    drawn = np.random.default_rng(0).choice(classes, _MOST_SEARCHED_CLASSES, replace=False, p=chances / chances.sum())
    return replace(problem, sharing=drawn), float(chances[drawn].sum())


def cross_validated(problem: Regression, folds: list[Floats]) -> tuple[Floats, Floats]:
    """The best ridge, and a start for its fit. It is weakened from a strong one until the held-out log-loss rises.

    The intercepts' ridge is capped: they are few, and often needed where the matrix is not.
    """
    searched, share = _for_search(problem)
    parts = [(RidgePath(seen), unseen) for seen, unseen in map(searched.split, folds)]
    counts = np.concatenate([unseen.counts for _, unseen in parts])
    best, best_logs = None, np.zeros(len(counts))
    strongest = _STRONGEST_RIDGE_PER_ROW * max(problem.counts.sum(), 1)
    for off_diagonal in np.exp(np.arange(np.log(strongest), np.log(_WEAKEST_RIDGE), -np.log(_RIDGE_STEP))):
        ridge = odir_ridge(problem, off_diagonal, min(off_diagonal, _MOST_INTERCEPT_RIDGE))
        fits = [path.fit(ridge, tolerance=_SEARCH_TOLERANCE, most_steps=_SEARCH_STEPS)[0] for path, _ in parts]
        logs = [unseen.log_likelihoods(fit) for (_, unseen), fit in zip(parts, fits, strict=True)]
        gains = np.concatenate(logs) - best_logs
        gain = counts @ gains
        # A search on some of the classes is noisier, so its gain must exceed the error that the draw adds.
        if best is None or gain > np.sqrt((1 - share) * (counts @ gains**2)):
            best, best_logs = (ridge, np.mean(fits, axis=0)), best_logs + gains
        elif gain < _CLEARLY_WORSE * share * (counts @ best_logs):
            break
    assert best is not None
    if searched is problem:
        return best
    # Most of the matrix has no start. The diagonal is settled without it first, as such steps are far cheaper.
    diagonal = replace(problem, sharing=slice(0))
    return best[0], RidgePath(diagonal).fit(best[0], tolerance=_SEARCH_TOLERANCE, most_steps=_SEARCH_STEPS)[0]
