"""From rows to a forecast of a correction's coefficients, whatever the kind of calibrator.

The coefficients are chosen to be nearly uncorrelated, so each can be measured day by day and followed on its own.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from calibrd.data.sample import Floats
from calibrd.drift.filters import JUMP_SIZE, Forecast, Priors, forecast
from calibrd.drift.seasons import weekly_offsets, weekly_rhythm
from calibrd.drift.timeline import HOURS, Timeline
from calibrd.local_time import HOURS_IN_WEEK

NEWTON_STEPS = 5
DAMPING = 0.8  # the steps ignore what correlation there is between coefficients
LARGEST_MEAN = 5.0  # in a coefficient's scale; a weak prior, for days without one of the labels
SEASON_ROUNDS = 3
# The odds that a fit does not hold on the first day: if its own rows are there to show that it does, and if not.
DOUBT_WITH_OWN_ROWS, DOUBT = 0.03, 0.3
LATE_JUMP_CHANCE = 0.0015
HOURLY_SPREAD = 0.15  # by how much the hours of a day are taken to differ, until earlier days show it


class Model(Protocol):
    """The rows' log-likelihood, as a function of each day's coefficients (days, J)."""

    def daily(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Its slope and curvature in each coefficient, (days, J)."""


class HourlyModel(Model, Protocol):
    def hourly(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """The same for each hour's rows, (days, 24, J)."""

    def with_offsets(self, offsets: Floats, coefficients: Floats) -> Self:
        """The model with known `offsets` (days, 24, S) added to its first S coefficients, exact near `coefficients`."""


M = TypeVar("M", bound=HourlyModel)


@dataclass(frozen=True)
class Setting:
    """What the forecasts of one refit share."""

    timeline: Timeline
    timezone: str | None  # of the seasons, if they are wanted
    known_weekly: Floats | None  # the offsets that an adjusted version brought along, to which the rows' own are added
    fit_share: float  # the rows behind the starting map, as a multiple of the rows here, which do not include them
    has_own_rows: bool  # whether the rows here begin with those of the fit


class Measured(NamedTuple):
    """Every field has shape (days, J)."""

    values: Floats
    information: Floats
    fitted: Floats  # the values, shrunk towards their mean as far as chance explains their spread


class Tracked(NamedTuple, Generic[M]):
    model: M  # with the seasons' offsets
    fitted: Floats
    forecast: Forecast
    weekly: Floats | None  # (168, S)


def measure(model: Model, start: Floats, priors: Priors, varying: int) -> Measured:
    """Approximates each day's likelihood by a normal one, by penalised quasi-likelihood (Breslow and Clayton 1993).

    A few rows' own maximum is a poor place to do so. So the first `varying` coefficients are shrunk towards their mean
    over the days, and the others are held at it.
    """
    fitted, widest = start.copy(), (LARGEST_MEAN * priors.scale) ** 2 + start.mean(axis=0) ** 2
    for step in range(NEWTON_STEPS + 1):
        slopes, information = model.daily(fitted)
        information = information + 1e-12
        values = fitted + slopes / information
        if step < NEWTON_STEPS:
            total = information.sum(axis=0)
            mean = (information * values).sum(axis=0) / (total + 1 / widest)
            excess = (information * (values - mean) ** 2 - (information > 1e-9)).sum(axis=0)
            between = np.clip(excess / total, 0, widest)
            between[varying:] = 0
            shrunk = mean + (values - mean) * between * information / (1 + between * information)
            fitted += DAMPING * np.clip(shrunk - fitted, -1, 1)
    return Measured(values, information, fitted)


def follow(measured: Measured, priors: Priors, setting: Setting) -> Forecast:
    """The more rows the starting map rests on, the nearer to 0 the coefficients begin."""
    known = setting.fit_share * measured.information.sum(axis=0)
    priors = priors._replace(error=1 / np.sqrt(priors.error**-2 + known))
    doubt = DOUBT_WITH_OWN_ROWS if setting.has_own_rows else DOUBT
    return forecast(measured.values, measured.information, priors, setting.timeline.leads, doubt)


def track(model: M, start: Floats, priors: Priors, setting: Setting, *, varying: int, seasonal: int) -> Tracked[M]:
    """Forecasts the coefficients from a first guess `start` (J,). The first `seasonal` of them may have seasons."""
    timeline = setting.timeline
    measured = measure(model, np.tile(start, (timeline.days, 1)), priors, varying)
    weekly = None
    if setting.timezone is not None and seasonal:
        model, measured, weekly = _with_seasons(model, measured, priors, setting, varying, seasonal)
    # A weekly rhythm that the version may not serve is still no lasting change. It counts as a passing error.
    rhythm = np.zeros_like(measured.values)
    if setting.timezone is None and timeline.days > 7 and seasonal:
        rhythm[:, :seasonal] = weekly_rhythm(measured.values[:, :seasonal], measured.information[:, :seasonal])
    measured = measured._replace(values=measured.values - rhythm)
    ahead = follow(measured, priors, setting)
    ahead = ahead._replace(spread=ahead.spread + rhythm.var(axis=0))
    mean = _with_late_jumps(ahead.mean, measured.values, *model.hourly(measured.fitted), priors)
    return Tracked(model, measured.fitted, ahead._replace(mean=mean), weekly)


def _with_seasons(
    plain: M, measured: Measured, priors: Priors, setting: Setting, varying: int, seasonal: int
) -> tuple[M, Measured, Floats | None]:
    """Fits the days' coefficients and the seasons' offsets by turns. The offsets are None if there are none."""
    assert setting.timezone is not None
    model, hours = plain, setting.timeline.hours_of_week(setting.timezone)
    learnt: Floats = np.zeros((HOURS_IN_WEEK, seasonal))
    weekly = known = learnt if setting.known_weekly is None else setting.known_weekly
    applied = learnt
    for turn in range(SEASON_ROUNDS + 1):
        if not np.array_equal(weekly, applied):
            model, applied = plain.with_offsets(weekly[hours], measured.fitted), weekly
            measured = measure(model, measured.fitted, priors, varying)
        elif turn:
            break
        if turn < SEASON_ROUNDS and setting.timeline.days > 1:
            residuals, information = (values[..., :seasonal] for values in model.hourly(measured.fitted))
            learnt = weekly_offsets(learnt, hours, measured.values[:, :seasonal], residuals, information)
            weekly = known + learnt
    return model, measured, weekly if weekly.any() else None


def _with_late_jumps(means: Floats, values: Floats, slopes: Floats, information: Floats, priors: Priors) -> Floats:
    """A jump late in a day barely moves that day's measurement, so its last hours are also compared with its first.

    For each of the 23 places where a jump could be, the earlier days show what difference is usual.
    """
    early_slopes, early = slopes.cumsum(axis=1), information.cumsum(axis=1)
    late_slopes, late = (sums[:, -1:] - sums[:, :-1] for sums in (early_slopes, early))
    early_slopes, early, late = early_slopes[:, :-1], early[:, :-1] + 1e-9, late + 1e-9
    differences, variances = late_slopes / late - early_slopes / early, 1 / late + 1 / early
    spread = (HOURLY_SPREAD * priors.scale) ** 2
    weights = (spread / (variances + spread)) ** 2

    def usual(terms: Floats, prior: Floats | float) -> Floats:
        weighted = weights * terms
        mean: Floats = (weighted.cumsum(axis=0) - weighted + prior) / (weights.cumsum(axis=0) - weights + 1)
        return mean

    differences -= usual(differences, 0)
    noise = variances + np.maximum(usual(differences**2 - variances, spread), 0)
    trusted = 1 / (1 + noise / (JUMP_SIZE * priors.scale) ** 2)
    log_factors = np.minimum((trusted * differences**2 / noise + np.log1p(-trusted)) / 2, 1e6)
    largest = np.maximum(log_factors.max(axis=1), 0)
    odds = np.exp(log_factors - largest[:, None]) * (LATE_JUMP_CHANCE * priors.volatility / HOURS)
    odds *= trusted  # hours without rows say nothing, and their day's value may be wild
    since_jump = values[:, None] + trusted * differences * early / (early + late)
    no_jump = np.exp(-largest)
    averaged: Floats = (no_jump * means + (odds * since_jump).sum(axis=1)) / (no_jump + odds.sum(axis=1))
    return averaged
