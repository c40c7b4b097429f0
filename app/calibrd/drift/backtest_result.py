"""What a backtest found, as figures and in words."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from calibrd import display
from calibrd.answers import Answer
from calibrd.calibrator import Calibrator
from calibrd.corrections import Correction
from calibrd.data.sample import Calibrated, Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.drift.promotion import NOTICEABLE, describe_seasons, expected_gain
from calibrd.maps import load_map, with_correction
from calibrd.metrics.forecasts import forecasts_of, mean_losses, uncalibrated

SEASON_ROWS = 20_000  # enough to tell what the seasons' offsets are worth
_TITLES = {"loop": "The loop", "never_refitted": "Never refitting", "raw": "Raw scores"}


@dataclass(frozen=True, repr=False)
class Backtest:
    """What the loop would have served. It prints, and shows in a notebook, as a summary.

    Attributes
    ----------
    probabilities : ndarray of shape (m,) or (m, K)
        For each row from `start` on, in the order given.
    versions : ndarray of shape (m,)
        The version that served each of them. The first fit is 1.
    summary : dict
        `loop`, `never_refitted` and `raw`, each with `log_loss` and `brier`; `gain`, the log-loss that the loop saved,
        with `gain_low` and `gain_high`; and `seasons`, the pattern by hour and weekday if the rows show one.
    refits : list of dict
        Each refit's `time`, `outcome`, `reason`, and the `version` that it made.
    calibrator : Calibrator
        The last live version.

    Examples
    --------
    >>> import numpy as np, calibrd
    >>> random, day = np.random.default_rng(0), np.arange(2_000) // 200
    >>> scores = random.random(len(day))
    >>> labels, times = random.random(len(day)) < scores, np.datetime64("2026-01-01") + day
    >>> result = calibrd.backtest(scores, labels, times, start="2026-01-08")
    >>> result.probabilities.shape, int(result.versions[0])
    ((600,), 1)
    """

    probabilities: Floats
    versions: Ints
    summary: Answer
    refits: list[Answer]
    calibrator: Calibrator

    def __repr__(self) -> str:
        return display.as_text(self.paragraphs())

    def _repr_html_(self) -> str:
        return display.as_html(self.paragraphs())

    def paragraphs(self) -> list[display.Paragraph]:
        """The summary, for `calibrd.display`."""
        summary, outcomes = self.summary, Counter(refit.outcome for refit in self.refits)
        counts = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        parts: list[display.Paragraph] = [
            f"Fitted by {summary.method} on {summary.fitted_rows:,} rows before {summary.start}, then served "
            f"{summary.rows:,} rows with {len(self.refits):,} refits{f' ({counts})' if counts else ''}."
        ]
        if summary.loop is not None:
            rows = [
                [title, display.number(summary[side].log_loss), display.number(summary[side].brier)]
                for side, title in _TITLES.items()
                if summary[side] is not None
            ]
            parts += [display.Table([["Lower is better", "Log-loss", "Brier"], *rows], "<>>"), _verdict(summary)]
        parts.append(_advice_on_seasons(summary))
        for outcome, verb in (("promoted", "Promoted"), ("skipped", "Skipped")):
            last = [refit for refit in self.refits if refit.outcome == outcome][-1:]
            parts += [f"Last {verb.lower()}, at {refit.time}: {refit.reason}" for refit in last]
        return parts + display.columns_read(summary) + display.warnings(summary)


def compare_policies(rows: Sample, served: Calibrated, initial: Calibrator) -> dict[str, Any]:
    """The losses on labelled `rows` of what was served, of the first fit and of the raw scores."""
    if not len(rows):
        return dict.fromkeys([*_TITLES, "gain", "gain_low", "gain_high"])
    answers = (
        served,
        initial.apply(rows.scores, rows.groups, rows.times),
        uncalibrated(rows.scores, rows.score_type),
    )
    loop, never, raw = (None if answer is None else forecasts_of(answer, rows.labels) for answer in answers)
    assert loop is not None
    assert never is not None
    losses = [None if side is None else mean_losses(side, rows.weights) for side in (loop, never, raw)]
    figures = [None if side is None else {"log_loss": side.log_loss, "brier": side.brier} for side in losses]
    return dict(zip(_TITLES, figures, strict=True)) | _gain(never.log_losses - loop.log_losses, row_weights(rows))


def _gain(gains: Floats, weights: Floats) -> dict[str, float | None]:
    """The mean gain, with a 95% interval from 20 stretches of time, since neighbouring rows are alike."""
    mean = float(np.average(gains, weights=weights))
    if len(gains) < 20:
        return {"gain": mean, "gain_low": None, "gain_high": None}
    sums = np.add.reduceat((gains - mean) * weights, np.arange(20) * len(gains) // 20)
    margin = 2.09 * float(np.sqrt(sums @ sums * 20 / 19) / weights.sum())  # Student's t with 19 degrees of freedom
    return {"gain": mean, "gain_low": mean - margin, "gain_high": mean + margin}


def seasons_found(version: Calibrator, later: Sample) -> dict[str, Any] | None:
    """The version's offsets by hour and weekday in words, and the log-loss that they save if they are right."""
    correction = Correction.from_params(version.params)
    if correction.weekly is None:
        return None
    rows = later.take(
        np.random.default_rng(0).integers(len(later), size=min(SEASON_ROWS, 100 * SEASON_ROWS // later.class_count))
    )
    plain = load_map(with_correction(version.params, replace(correction, weekly=None)))
    before, after = plain(rows.scores, rows.groups), version.apply(rows.scores, rows.groups, rows.times)
    gain = expected_gain(before, after, row_weights(rows))
    if gain.expected <= gain.needed:
        return None
    return {"timezone": correction.timezone, "pattern": describe_seasons(correction.weekly), "gain": gain.expected}


def _verdict(summary: Answer) -> str:
    gain, never = summary.gain, summary.never_refitted.log_loss
    if abs(gain) <= NOTICEABLE * never:
        return "Refitting would have made no difference: the first fit held."
    size = f"{abs(gain):.2g} ({100 * abs(gain) / never:.2g}%)"
    sentence = f"Beside never refitting, the loop would have {'lowered' if gain > 0 else 'raised'} log-loss by {size}"
    if summary.gain_low is None or summary.gain_low <= 0 <= summary.gain_high:
        return f"{sentence}, which could be chance."
    return f"{sentence}, which is more than chance."


def _advice_on_seasons(summary: Answer) -> str:
    seasons = summary.seasons
    if seasons is None:
        return "The rows show no pattern by hour or weekday, so `seasonal` would not help."
    found = f"At the same score, {seasons.pattern} ({seasons.timezone})."
    if summary.seasonal is not None:
        return f"{found} Allowing for that lowers log-loss by about {seasons.gain:.2g}."
    return f"{found} The setting `seasonal` would help, by about {seasons.gain:.2g} in log-loss. Backtest with it too."
