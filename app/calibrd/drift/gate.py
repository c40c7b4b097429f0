"""Whether a fit by another method is better than the live version, judged on rows that neither has seen."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints, Sample
from calibrd.data.weights import as_counts, class_totals, has_weight
from calibrd.drift.history import weights_as_counts
from calibrd.errors import BadData
from calibrd.maps import VersionMap
from calibrd.metrics.forecasts import LOG_LOSS_CLIP, forecasts_of

SPANS = 5  # the window, its newest half, and so on
FEWEST_OF_A_CLASS = 10
# In nats. If the live version is right, any rival gains this much with a chance under e^−3.5, or 3%.
EVIDENCE = 3.5
# A candidate that is right still falls this far behind with a chance of e^−3, or 5%. That is too often to turn down
# an overwhelming gain, so beyond `OVERWHELMING` nats it may fall further, by the logarithm of the excess.
SETBACK = 3.0
OVERWHELMING = 200.0
CHUNK_VALUES = 2**17


class Verdict(NamedTuple):
    outcome: Literal["better", "kept", "skipped"]
    reason: str
    rows: Ints  # if better, the rows to refit on, as increasing indices into the sample; otherwise none


class _Answers(NamedTuple):
    losses: Floats
    probabilities: Floats  # of the label 1, or that the predicted class is right


class _Trial(NamedTuple):
    total: float  # of live minus candidate log-loss
    lowest: float  # of its running sum, newest row first
    span: int
    tested: int

    @property
    def passes(self) -> bool:
        return self.total > EVIDENCE and -self.lowest < SETBACK + math.log(max(self.total / OVERWHELMING, 1))

    def __str__(self) -> str:
        return (
            f"A candidate from the newest {self.span:,} rows gained {self.total:z.1f} nats of log-loss "
            f"over the live version on {self.tested:,} rows that neither had seen"
        )


def judge_refit(sample: Sample, unseen: Bools, live: VersionMap, fit: Callable[[Sample], VersionMap]) -> Verdict:
    """The sample's rows have times, and are in any order. Weights are sampling weights."""
    order = _newest_first(sample, unseen)
    sample, unseen = replace(as_counts(sample.take(order)), weight_type="sampling"), unseen[order]
    spans = [span for span in (len(sample) >> halvings for halvings in range(SPANS)) if _has_enough(sample, span)]
    if not spans:
        reason = f"The window's {len(sample):,} labelled rows do not hold {FEWEST_OF_A_CLASS} each of two classes."
        return _without_refit("skipped", reason)
    if not unseen[: spans[0] // 2].any():
        return _without_refit("skipped", "The live version has seen all of the newest rows, so none can test a refit.")

    answers = _answer(live, sample)
    worth = weights_as_counts(sample, answers.probabilities)
    trials, refusals = [], []
    for span in spans:
        tested = np.flatnonzero(unseen[: span // 2])
        if len(tested):
            try:
                trials.append(_try_span(sample.take(slice(span)), tested, answers.losses, worth, fit))
            except BadData as refusal:
                refusals.append(refusal.detail)
    if not trials:
        return _without_refit("skipped", f"No candidate could be fitted. {refusals[0]}")

    trials.sort(reverse=True)
    for trial in trials:
        if trial.passes:
            return Verdict("better", f"{trial}; {EVIDENCE} is enough.", np.sort(order[: trial.span]))
    best = trials[0]
    shortfall = f"it needs {EVIDENCE}" if best.total <= EVIDENCE else f"it fell {-best.lowest:.1f} behind on the newest"
    return _without_refit("kept", f"{best}, but {shortfall}.")


def _without_refit(outcome: Literal["kept", "skipped"], reason: str) -> Verdict:
    return Verdict(outcome, reason, np.empty(0, dtype=np.intp))


def _newest_first(sample: Sample, unseen: Bools) -> Ints:
    """The rows that have weight. Ties are shuffled, as an upload may be sorted by label, and unseen rows lead them."""
    assert sample.times is not None
    rows = np.flatnonzero(has_weight(sample))
    np.random.default_rng(0).shuffle(rows)
    order: Ints = rows[np.argsort((-2 * sample.times.astype(np.int64) - unseen)[rows])]
    return order


def _has_enough(sample: Sample, span: int) -> bool:
    totals = class_totals(sample.labels[:span], None, sample.class_count)
    return bool(np.count_nonzero(totals >= FEWEST_OF_A_CLASS) >= 2)


def _try_span(
    span: Sample, tested: Ints, live_losses: Floats, worth: Floats | None, fit: Callable[[Sample], VersionMap]
) -> _Trial:
    rest = np.ones(len(span), dtype=np.bool_)
    rest[tested] = False
    candidate = fit(span.take(slice(len(tested), None) if tested[-1] < len(tested) else rest))
    test = span.take(slice(len(tested)) if tested[-1] < len(tested) else tested)
    gains = live_losses[tested] - _answer(candidate, test).losses
    if worth is not None:
        # A log-likelihood ratio's variance is twice its expected shortfall, and the thresholds rely on that. Should
        # the weights of these very rows raise it further, by Σw²g²/Σwg², the gains are divided by that too.
        weighted = gains * worth[tested]
        gains = weighted * min(float(weighted @ gains / (weighted @ weighted or 1)), 1)
    running = np.cumsum(gains)
    return _Trial(float(running[-1]), float(running.min()), len(span), len(tested))


def _answer(calibrate: VersionMap, sample: Sample) -> _Answers:
    """Works in chunks, so that no second matrix of all the scores is ever held."""
    losses, probabilities = np.empty(len(sample)), np.empty(len(sample))
    step = max(CHUNK_VALUES // sample.scores[0].size, 1)
    for rows in (slice(first, first + step) for first in range(0, len(sample), step)):
        chunk = sample.take(rows)
        calibrated = calibrate(chunk.scores, chunk.groups, chunk.times)
        forecasts = forecasts_of(calibrated, chunk.labels)
        losses[rows], probabilities[rows] = forecasts.log_losses, forecasts.probabilities
        if calibrated.predicted is not None:
            # The loss of `confidence`, plus that of choosing among the other classes if the label is one of them. This
            # is the log-loss whenever `confidence` is the predicted class's probability, and it covers the label -1.
            top = calibrated.probabilities[np.arange(len(chunk)), calibrated.predicted]
            claimed, confident = (
                np.log(np.maximum(np.where(forecasts.outcomes, right, 1 - right), LOG_LOSS_CLIP))
                for right in (top, forecasts.probabilities)
            )
            losses[rows] += claimed * forecasts.known - confident
    return _Answers(losses, probabilities)
