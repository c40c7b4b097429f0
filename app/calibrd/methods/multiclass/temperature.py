"""Temperature scaling (Guo, Pleiss, Sun and Weinberger 2017): q = softmax(z / T)."""

import math
from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
import scipy
from pydantic import Field

from calibrd.data.sample import Floats, Sample, ScoreType
from calibrd.data.weights import row_weights
from calibrd.methods.method import Fitted, Map, Method, Notice, Options, Params
from calibrd.methods.multiclass.rows import (
    KEEPS_CLASS,
    Transform,
    class_keeping_map,
    class_major,
    gaps_of,
    row_blocks,
    score_floor,
    softmax_of_gaps,
    typical_gap,
)

TemperatureLoss = Literal["log_loss", "brier"]

_RANGE = 100.0  # how far T may go either way
_SCAN_POINTS = 13
_OUTLYING_GAP = 30  # in typical gaps; this and the next are set by judgement
_MOST_RULED_OUT = 0.02  # more rows than this are no outliers


class TemperatureOptions(Options):
    loss: TemperatureLoss = Field("log_loss", description="What the temperature minimises.")


class TemperatureSearch:
    """A sample's gaps, laid out for trying many values of β = 1/T, which params store as `sharpness`.

    One label at a masked logit of −1e9 would outweigh every other row in the log-loss. Such rows are `ruled_out`.
    """

    def __init__(self, sample: Sample, floor: float | None = None) -> None:
        self.floor = score_floor(sample) if floor is None else floor
        self.gaps = class_major(sample.scores, lambda scores: gaps_of(scores, sample.score_type, self.floor))
        counts = row_weights(sample)
        self.shares = counts / counts.sum()
        self.label_gaps = self.gaps[sample.labels, np.arange(len(sample))].astype(np.float64)
        # The range widens for scores on an unusual scale: boosting's gaps can be 1e-3, and naive Bayes's 1e3.
        typical = typical_gap(self.gaps[:, :: 1 + self.gaps.size // 10_000])
        self.lowest, self.highest = min(1, 10 / typical) / _RANGE, max(1, 1 / typical) * _RANGE
        far = self.label_gaps < -_OUTLYING_GAP * typical
        self.ruled_out = far & (self.shares @ far <= _MOST_RULED_OUT)
        self.widest_gap = min(_OUTLYING_GAP * typical, -1.5 * float(self.gaps.min()) or 1.0)
        self._plausible_shares = self.shares * ~self.ruled_out
        self._start = min(max(1.0, 0.5 / typical), 10 / typical)

    def masses(self, inverse_temperature: float) -> Iterator[tuple[slice, Floats, Floats]]:
        """Each block's rows, gaps and exp(β·gaps), the last two of shape (K, rows)."""
        for rows in row_blocks(self.gaps.T, least_rows=256):
            gaps = self.gaps[:, rows]
            masses = gaps * inverse_temperature
            yield rows, gaps, np.exp(masses, out=masses)

    def _expected_gap(self, inverse_temperature: float) -> tuple[float, float]:
        """The mean over rows of the gap's expectation under softmax(β·gaps), and of its variance."""
        mean = variance = 0.0
        for rows, gaps, masses in self.masses(inverse_temperature):
            total = masses.sum(axis=0)
            masses *= gaps
            first = masses.sum(axis=0) / total
            masses *= gaps
            mean += float(self._plausible_shares[rows] @ first)
            variance += float(self._plausible_shares[rows] @ (masses.sum(axis=0) / total - first * first))
        return mean, variance

    def minimise_log_loss(self) -> float:
        """The β at which the expected gap is the labels' mean gap, where the convex log-loss is flat.

        Newton's method runs on the logarithms of both β and the gap, in which the equation is nearly linear, and
        bisects whenever a step would leave the bracket.
        """
        observed = float(self._plausible_shares @ self.label_gaps)
        if observed == 0:
            return self.highest if self.gaps.any() else 1.0
        low, high = self.lowest, self.highest
        inverse_temperature = self._start
        while high > low * (1 + 1e-9):
            mean, variance = self._expected_gap(inverse_temperature)
            low, high = (inverse_temperature, high) if mean < observed else (low, inverse_temperature)
            step = math.inf
            if mean < 0 < variance:
                step = math.log(mean / observed) * -mean / (inverse_temperature * variance)
            if abs(step) < 1e-4:  # convergence is quadratic, so this last step leaves an error near 1e-8
                return min(max(inverse_temperature * math.exp(step), self.lowest), self.highest)
            inverse_temperature *= math.exp(min(step, 50))
            if not low < inverse_temperature < high:
                inverse_temperature = math.sqrt(low * high)
        return inverse_temperature

    def log_likelihoods(self, inverse_temperature: float) -> Floats:
        """The logarithm (n,) of each label's probability at this β."""
        totals = np.concatenate([masses.sum(axis=0) for _, _, masses in self.masses(inverse_temperature)])
        logs: Floats = inverse_temperature * self.label_gaps - np.log(totals)
        return logs

    def brier(self, inverse_temperature: float) -> float:
        """The mean Brier score at this β."""
        loss = 1.0
        for rows, _, masses in self.masses(inverse_temperature):
            total = masses.sum(axis=0, dtype=np.float64)
            masses *= masses
            label_masses = np.exp(inverse_temperature * self.label_gaps[rows])
            loss += float(self.shares[rows] @ ((masses.sum(axis=0) / total - 2 * label_masses) / total))
        return loss

    def least(self, loss: Callable[[float], float]) -> float:
        """The β that minimises a loss that need not be convex: a scan, then Brent's method around its best point."""
        grid = np.linspace(math.log(self.lowest), math.log(self.highest), _SCAN_POINTS)
        losses = [loss(math.exp(point)) for point in grid]
        best = int(np.argmin(losses))
        bounds = grid[max(best - 1, 0)], grid[min(best + 1, _SCAN_POINTS - 1)]
        refined = scipy.optimize.minimize_scalar(
            lambda point: loss(math.exp(point)), bounds=bounds, options={"xatol": 1e-6}
        )
        return math.exp(refined.x if refined.fun < losses[best] else grid[best])

    def best(self, loss: TemperatureLoss) -> float:
        """The β that minimises `loss`."""
        return self.minimise_log_loss() if loss == "log_loss" else self.least(self.brier)

    def warnings(self) -> tuple[Notice, ...]:
        detail = (
            f"{np.count_nonzero(self.ruled_out)} rows give their label a far lower score than is usual for any class, "
            "so they were left out of the log-loss. Check them for masked classes or wrong labels."
        )
        return (Notice("outliers_left_out", detail),) if self.ruled_out.any() else ()

    def fitted(self, inverse_temperature: float) -> Fitted:
        """The fit at this β, with a warning if it lies at a bound."""
        warnings = [*self.warnings()]
        if not self.lowest * 1.001 < inverse_temperature < self.highest / 1.001:
            cause = (
                "hardly any prediction was wrong"
                if inverse_temperature > 1
                else "the scores say little about the labels"
            )
            detail = f"The temperature stopped at its bound, {1 / inverse_temperature:.3g}, because {cause}."
            warnings.append(Notice("temperature_at_bound", detail))
        return Fitted(
            {"sharpness": inverse_temperature, "floor": self.floor},
            tuple(warnings),
            {"temperature": 1 / inverse_temperature},
        )


def fit(sample: Sample, options: TemperatureOptions) -> Fitted:
    search = TemperatureSearch(sample)
    return search.fitted(search.best(options.loss))


def temperature_scaling(params: Params, score_type: ScoreType) -> Transform:
    """The fitted map from a block of scores to probabilities."""
    inverse_temperature, floor = params["sharpness"], params["floor"]

    def temper(scores: Floats) -> Floats:
        gaps = gaps_of(scores, score_type, floor)
        gaps *= inverse_temperature
        return softmax_of_gaps(gaps)

    return temper


def load(params: Params, score_type: ScoreType) -> Map:
    return class_keeping_map(temperature_scaling(params, score_type))


TEMPERATURE = Method(
    "temperature",
    "multiclass",
    "Divides the logits by one fitted number. Needs the fewest rows.",
    fit,
    load,
    TemperatureOptions,
    (KEEPS_CLASS,),
)
