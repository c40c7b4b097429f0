"""Stretches of time whose labels come from a broken feed. A map fitted to them predicts them well, so loss cannot tell.

Real labels come in runs, and follow the scores better on some days than on others. So every test first measures how
much this stream does so, and asks for that much more evidence. Weights are ignored, as a fault strikes rows whatever
they weigh.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Bools, Calibrated, Floats, Ints
from calibrd.drift.timeline import block_bounds

# Evidence in nats. An earlier stretch needs more than the newest, since it had many more places in which to occur.
# Tuned with benchmarks/refits.py and on three real streams.
STUCK_NOW, STUCK_EARLIER = 6.5, 20.0
UNRELATED_NOW, UNRELATED_EARLIER, MENDED = 5.0, 10.0, 5.0
SUSPECT_SHARE = 0.35  # of the evidence needed for the newest rows, from which they are set aside until more have come
# A stream that varies more than chance also has wilder extremes. The evidence that it takes to suspect its feed, and
# to be sure, grows as these powers of its excess.
SUSPECT_POWER, SURE_POWER = 1.25, 2.0
USUAL_RUN = 5  # the fifth most surprising run shows how this stream runs, even after a few faults
BLOCKS, FEWEST_ROWS = 128, 16
MOST_FAULTS = 8  # of each kind
# How well labels follow the scores when the feed is broken and when it is sound, as shares of how well they should.
UNRELATED, SWAPPED = (0, 0.9), (-1, 1 / 3)
LEAST_SOUND_SHARE = 0.12  # a model that has merely aged surely keeps more
EXPECTATION_ROWS = 20_000


class Fault(NamedTuple):
    first: int  # of the rows
    end: int
    clause: str  # what is wrong with their labels
    is_sure: bool = True  # if not, its rows are only set aside


class _Leads(NamedTuple):
    """How much better than chance the scores tell the labels apart, in each block of rows."""

    values: Floats
    precisions: Floats  # their inverse variances, if the rows are independent
    expected: float  # if the probabilities are right


def find_faults(labels: Ints, times: Ints, answer: Calibrated) -> list[Fault]:
    """The rows are in time order, and `answer` holds a map's probabilities for them."""
    some = answer.probabilities[:: len(labels) // EXPECTATION_ROWS + 1]
    bounds = block_bounds(times, BLOCKS, FEWEST_ROWS)
    if answer.predicted is None:
        shares = np.array([1 - some.mean(), some.mean()])
        leads, swaps = _separation(answer.probabilities, labels, bounds), []
    else:
        shares = some.mean(axis=0)
        leads = _accuracy_lead(answer, labels, bounds)
        swaps = list(_swapped_classes(answer, labels, times))
    unrelated = _collapses(leads, bounds, UNRELATED, "do not follow the scores")
    return [*_stuck_runs(labels, times, shares), *swaps, *unrelated]


def _stuck_runs(labels: Ints, times: Ints, expected_shares: Floats) -> Iterator[Fault]:
    """Runs of one label, into which rows of another label should have fallen."""
    rows = len(labels)
    bounds = np.flatnonzero(np.concatenate([[True], labels[1:] != labels[:-1], [True]]))
    starts, lengths = bounds[:-1], np.diff(bounds)
    kinds = np.add(labels.take(starts), 1, dtype=np.intp)
    totals = np.bincount(kinds, lengths, len(expected_shares) + 1)
    # One row of another label, as rare as the map expects, stands in if there is none.
    stand_in = 1 / np.maximum(1 - np.append(0.5, expected_shares), 1e-9)
    long_enough = min(math.log(rows) - 4, STUCK_NOW) / -np.log((totals + 0.5) / (rows + 1))
    # A run that holds most of its label's rows makes that label look common, so it is kept whatever its figure.
    long = np.flatnonzero(lengths > np.floor(np.minimum(long_enough, rows / 4)).astype(np.intp).take(kinds))
    first, end, kinds = starts[long], bounds[long + 1], kinds[long]
    # Rows of one time are in no order, so a time counts only if all of its rows are in the run.
    first = np.where(first > 0, times.searchsorted(times[first - 1], side="right"), 0)
    end = np.where(end < rows, times.searchsorted(times[np.minimum(end, rows - 1)]), rows)
    lengths = np.maximum(end - first, 0)
    others = (rows - totals[kinds] + 1) / (rows - lengths + stand_in[kinds])
    surprises = lengths * -np.log1p(-np.minimum(others, 1 - 1e-3))
    needed = np.where(end == rows, STUCK_NOW, STUCK_EARLIER)
    clumping = np.ones(len(needed))
    for kind in np.unique(kinds[surprises > needed]):
        own, share = np.sort(surprises[kinds == kind]), totals[kind] / rows
        if len(own) >= USUAL_RUN:
            by_chance = math.log(max(rows * float(share * (1 - share)) / USUAL_RUN, 1)) + 1
            clumping[kinds == kind] = max(own[-USUAL_RUN] / by_chance, 1)
    for run in np.flatnonzero(surprises > needed * clumping**SUSPECT_POWER):
        is_sure = surprises[run] > needed[run] * clumping[run] ** SURE_POWER
        yield Fault(int(first[run]), int(end[run]), f"are all {kinds[run] - 1}", is_sure)


def _separation(probabilities: Floats, labels: Ints | Bools, bounds: Ints) -> _Leads:
    """By how much the positives' mean log-odds exceed the negatives'. A change of the event rate leaves that alone."""
    odds = probabilities.astype(np.float32).clip(1e-12, 1 - 1e-7)  # single precision is plenty, and much quicker
    odds /= 1 - odds
    log_odds, counts = np.log(odds, out=odds), np.diff(bounds)
    log_odds -= log_odds.mean()
    positives, sums, positive_sums, squares = (
        np.add.reduceat(terms, bounds[:-1], dtype=np.float32).astype(np.float64)
        for terms in (labels, log_odds, log_odds * labels, log_odds**2)
    )
    balance = positives * (1 - positives / counts)
    variances = np.maximum((squares - sums**2 / counts) / np.maximum(counts - 1, 1), 1e-6)
    some = slice(None, None, len(labels) // EXPECTATION_ROWS + 1)
    rates, log_odds = probabilities[some].clip(1e-12, 1 - 1e-12), log_odds[some]
    expected = np.average(log_odds, weights=rates) - np.average(log_odds, weights=1 - rates)
    typical = np.average(variances, weights=counts)
    # A block whose scores hardly differ has little room for a lead, so each is put on the scale of a typical block.
    slopes = (positive_sums - sums * positives / counts) / np.maximum(balance * variances, 1e-12)
    return _Leads(
        slopes * typical, balance * variances / typical**2, float(expected * typical / max(log_odds.var(), typical))
    )


def _accuracy_lead(answer: Calibrated, labels: Ints, bounds: Ints) -> _Leads:
    """Accuracy, less that of guessing each class as often with no regard to the row."""
    assert answer.predicted is not None
    known, classes, blocks = labels != UNKNOWN_CLASS, answer.probabilities.shape[1], len(bounds) - 1
    block = np.arange(blocks).repeat(np.diff(bounds))[known]
    predicted, labels = answer.predicted[known], labels[known]
    guessed, actual = (
        np.bincount(block * classes + column, minlength=blocks * classes).reshape(blocks, classes)
        for column in (predicted, labels)
    )
    counts = np.maximum(actual.sum(axis=1), 1e-9)
    by_chance = np.vecdot(guessed, actual) / counts**2
    accuracy = np.bincount(block, predicted == labels, blocks) / counts
    claimed = float(answer.probabilities[np.arange(len(known)), answer.predicted].mean())
    overall = np.average([by_chance, accuracy], axis=1, weights=counts)
    variance = max(*(overall * (1 - overall)), 1e-3)
    return _Leads(accuracy - by_chance, counts / variance * (actual.max(axis=1) < counts), claimed - overall[0])


def _collapses(
    leads: _Leads, bounds: Ints, levels: tuple[float, float], clause: str, choices: int = 1
) -> Iterator[Fault]:
    """The stretches of rows in which the lead is at the broken level rather than the sound one, by Page's CUSUM.

    `choices` is the number of such tests from which this one was picked.
    """
    dispersion = _dispersion(leads)
    precisions = leads.precisions / dispersion**SUSPECT_POWER
    sure = UNRELATED_NOW * dispersion ** (SURE_POWER - SUSPECT_POWER)
    # An overconfident map expects too much, so the yardstick is no more than the oldest rows surely reached.
    totals = precisions.cumsum() + 1e-12
    means, errors = (precisions * leads.values).cumsum() / totals, totals**-0.5
    is_clear = means > 3.5 * errors
    yardstick = min(leads.expected, (means - 2 * errors)[is_clear].max()) if is_clear.any() else leads.expected
    broken, sound = np.multiply(levels, max(yardstick, 0))
    evidence = precisions * (sound - broken) * ((sound + broken) / 2 - leads.values)
    blocks, handicap = len(evidence), math.log(choices)

    def has_no_lead(stretch: slice) -> bool:
        total = leads.precisions[stretch].sum()
        excess = leads.precisions[stretch] @ (leads.values[stretch] - LEAST_SOUND_SHARE * yardstick)
        return bool(excess < 2 * math.sqrt(total))

    for _ in range(MOST_FAULTS):
        running = np.append(0, evidence.cumsum())
        rise = running - np.minimum.accumulate(running) - handicap
        end = int(rise.argmax()) if rise.max() > UNRELATED_EARLIER else blocks
        if rise[end] < SUSPECT_SHARE * UNRELATED_NOW:
            return
        first = int(running[:end].argmin())
        if has_no_lead(slice(first, end)):
            if running[end] - running[-1] < MENDED:
                yield Fault(int(bounds[first]), int(bounds[-1]), clause, rise[end] > sure)
                end = blocks
            else:  # the blocks on either side may be broken in part
                yield Fault(int(bounds[max(first - 1, 0)]), int(bounds[min(end + 1, blocks - 1)]), clause)
        evidence[first:end] = 0


def _dispersion(leads: _Leads) -> float:
    """By how much more than chance neighbouring blocks differ, alone or in fours. A fault adds only two differences."""
    dispersion = 1.0
    for size in (1, 4):
        starts = np.arange(0, len(leads.values), size)
        sums, precisions = (
            np.add.reduceat(terms, starts) for terms in (leads.values * leads.precisions, leads.precisions)
        )
        sums, precisions = sums[precisions > 0], precisions[precisions > 0]
        if len(sums) >= 12:
            squares = np.diff(sums / precisions) ** 2 / (1 / precisions[1:] + 1 / precisions[:-1])
            # The upper quartile of χ² with one degree of freedom is 1.32. The rest allows for the quartile's error.
            dispersion = max(dispersion, np.quantile(squares, 0.75) / (1.32 + 4 / math.sqrt(len(squares))))
    return float(dispersion)


def _swapped_classes(answer: Calibrated, labels: Ints, times: Ints) -> Iterator[Fault]:
    """Among the rows of two classes, each should be the likelier one on its own rows."""
    assert answer.predicted is not None
    classes, rows = answer.probabilities.shape[1], len(labels)
    eighths = [slice(rows * part // 8, rows * (part + 1) // 8) for part in range(8)]
    newest = [slice(rows - (rows >> halvings), rows) for halvings in range(20) if rows >> halvings >= FEWEST_ROWS]
    suspects = {_most_confused(answer.predicted[part], labels[part], classes) for part in (*eighths, *newest)}
    for one, other in sorted(pair for pair in suspects if pair is not None):
        own = np.flatnonzero((labels == one) | (labels == other))
        pair = np.maximum(answer.probabilities[own[:, None], [one, other]], 1e-300)
        bounds = block_bounds(times[own], BLOCKS // 2, FEWEST_ROWS)
        leads = _separation(pair[:, 0] / pair.sum(axis=1), labels[own] == one, bounds)
        clause = f"seem to have the classes of columns {one} and {other} swapped"
        for fault in _collapses(leads, bounds, SWAPPED, clause, choices=classes):
            yield fault._replace(
                first=int(own[fault.first]), end=rows if fault.end == len(own) else int(own[fault.end])
            )


def _most_confused(predicted: Ints, labels: Ints, classes: int) -> tuple[int, int] | None:
    """The two classes that are most clearly labelled as each other more often than as themselves, if any are."""
    wrong = (predicted != labels) & (labels != UNKNOWN_CLASS)
    right, mistaken = (np.bincount(predicted, rows, classes) for rows in (predicted == labels, wrong))
    is_weak = mistaken > right  # one of the two must be
    if not is_weak.any():
        return None
    wrong &= is_weak.take(predicted) | is_weak.take(labels)
    predicted, labels = predicted[wrong].astype(np.int64), labels[wrong]
    pairs, crossed = np.unique(
        np.minimum(predicted, labels) * classes + np.maximum(predicted, labels), return_counts=True
    )
    kept = right[pairs // classes] + right[pairs % classes]
    excess = (crossed - kept) / np.sqrt(crossed + kept)
    return divmod(int(pairs[excess.argmax()]), classes) if excess.max(initial=0) > 0 else None
