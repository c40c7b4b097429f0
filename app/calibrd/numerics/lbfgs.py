"""Limited-memory BFGS with a preconditioner (Nocedal and Wright 2006, section 7.2), which SciPy's does not take."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from calibrd.data.sample import Floats

Objective = Callable[[Floats], tuple[float, Floats]]  # a point's loss and gradient
Preconditioner = Callable[[Floats], Floats]  # multiplies by an estimate of the inverse Hessian

_Result = TypeVar("_Result")

_MEMORY = 10
_SUFFICIENT_DECREASE = 1e-4  # Armijo's condition, at its usual value
_FIRST_REFRESH = 3  # curvature changes most in the first steps
_MOST_SHORTENINGS = 25
_REFRESH_EVERY = 12
_NEARLY_THERE = 20  # in tolerances: a step or two is then cheaper than a new preconditioner


def minimise(
    objective: Objective,
    preconditioner_at: Callable[[Floats], Preconditioner],
    start: Floats,
    *,
    tolerance: float,
    most_steps: int,
) -> tuple[Floats, bool]:
    """Minimises a smooth convex function, and never ends above its start.

    Parameters
    ----------
    objective : gives the loss and the gradient at a point, which has the shape of `start`
    preconditioner_at : gives the preconditioner for a point; it is asked at the start, and again every few steps
    tolerance : stop once a step promises to lower the loss by less than this

    Returns
    -------
    The point, and whether it converged: a further step promised less than `tolerance`, or than rounding shows.
    """
    point = start
    loss, gradient = objective(point)
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_MEMORY)
    precondition = preconditioner_at(point)
    for count in range(most_steps):
        step = _direction(gradient, history, precondition)
        stale = count == _FIRST_REFRESH or (count > 0 and count % _REFRESH_EVERY == 0)
        if stale and -np.vdot(gradient, step) > _NEARLY_THERE * tolerance:
            precondition = preconditioner_at(point)
            step = _direction(gradient, history, precondition)
        promised = -float(np.vdot(gradient, step))
        if promised <= 2 * tolerance:
            return point, True
        for _ in range(_MOST_SHORTENINGS):
            new_loss, new_gradient = objective(point + step)
            if new_loss <= loss - _SUFFICIENT_DECREASE * promised:
                break
            # To the least point of the parabola through what is known, within limits.
            shorter = max(promised / (2 * (new_loss - loss + promised)), 0.1) if np.isfinite(new_loss) else 0.01
            step, promised = step * shorter, promised * shorter
            if promised <= tolerance:
                return point, True
        else:
            return point, False
        change = new_gradient - gradient
        if (curvature := float(np.vdot(step, change))) > 0:
            history.append((step, change, curvature))
        point, loss, gradient = point + step, new_loss, new_gradient
    return point, False


def _direction(gradient: Floats, history: deque[tuple[Floats, Floats, float]], precondition: Preconditioner) -> Floats:
    """The two-loop recursion (their algorithm 7.4), from each past step, its change of gradient and their product."""
    direction, amounts = -gradient, []
    for step, change, curvature in reversed(history):
        amounts.append(np.vdot(step, direction) / curvature)
        direction -= amounts[-1] * change
    direction = precondition(direction)
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / np.vdot(change, precondition(change))
    for (step, change, curvature), amount in zip(history, reversed(amounts), strict=True):
        direction += (amount - np.vdot(change, direction) / curvature) * step
    return direction


def remembering_last(function: Callable[[Floats], _Result]) -> Callable[[Floats], _Result]:
    """Spares `function` a second call at one point, as when each of a series of fits starts where the last ended."""
    last: list[tuple[Floats, _Result]] = []

    def remembering(point: Floats) -> _Result:
        if not last or not np.array_equal(last[0][0], point):
            last[:] = [(point, function(point))]
        return last[0][1]

    return remembering
