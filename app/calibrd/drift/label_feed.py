"""Signs that labels come from a broken feed. A map fitted to them does predict them better, so loss cannot tell."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Ints, Sample
from calibrd.numerics.pooling import pool
from calibrd.numerics.ranking import Ranking, accuracy, auroc, auroc_lead

STUCK_NOW = 6.5  # −ln of the chance of the newest run of equal labels
STUCK_EARLIER = 20.0  # likewise for an earlier run, which had many more places in which to occur
BLOCKS = 16
FEWEST_ROWS = 20
COLLAPSED = 1 / 3  # of the lead over chance; a model that merely ages keeps more
EXPECTATION_ROWS = 20_000


@dataclass(frozen=True, slots=True)
class Served:
    """Rows, newest first. The sample's scores are the live version's probabilities or, if multiclass, confidences."""

    sample: Sample
    predicted: Ints | None

    def __len__(self) -> int:
        return len(self.sample)

    def part(self, first: int, end: int) -> Self:
        rows = slice(first, end)
        return replace(
            self, sample=self.sample.take(rows), predicted=None if self.predicted is None else self.predicted[rows]
        )

    def ranking(self) -> Ranking:
        return auroc(self.sample) if self.predicted is None else accuracy(self.predicted, self.sample)

    def expected_lead(self, by_chance: float) -> float:
        """The ranking's lead over chance if the live version is right."""
        rows = self.sample.take(slice(None, None, len(self) // EXPECTATION_ROWS + 1))
        if self.predicted is not None:
            return float(np.average(rows.scores, weights=rows.weights)) - by_chance
        pooled = pool(rows.scores, rows.labels, rows.weights)
        return auroc_lead(pooled._replace(positives=pooled.weights * pooled.scores))


def feed_fault(window: Served, span_rows: int) -> str | None:
    """What is wrong with the labels of the window's newest `span_rows` rows, as a clause, or None."""
    span = window.part(0, span_rows)
    return (
        _stuck(span.sample.labels)
        or _newest_unrelated(window, span_rows // 2)
        or _stretch_unrelated(span)
        or _classes_swapped(window, span_rows)
    )


def _stuck(labels: Ints) -> str | None:
    """Looks for a long run of one label, into which rows of another label should have fallen."""
    starts = np.flatnonzero(np.append(True, labels[1:] != labels[:-1]))
    lengths = np.diff(starts, append=len(labels))
    totals = np.bincount(labels.astype(np.intp) + 1)
    for run, threshold in ((0, STUCK_NOW), (int(lengths.argmax()), STUCK_EARLIER)):
        label, length = int(labels[starts[run]]), int(lengths[run])
        others = len(labels) - totals[label + 1]
        matters = run == 0 or length * BLOCKS >= len(labels)
        if matters and (not others or -others * math.log1p(-length / len(labels)) > threshold):
            return f"{'the newest ' if run == 0 else ''}{length:,} rows in succession all have the label {label}"
    return None


def _newest_unrelated(window: Served, rows: int) -> str | None:
    """The rows that judged a candidate must follow the scores. If they are too few to tell, older ones join them."""
    while 0 < rows <= len(window):
        newest = window.part(0, rows)
        ranking = newest.ranking()
        if ranking.lead >= 3 * ranking.error:
            break
        if _has_collapsed(ranking, newest.expected_lead(ranking.by_chance), errors=2):
            return f"the newest {rows:,} labels do not follow the scores ({ranking})"
        rows *= 2
    return None


def _stretch_unrelated(span: Served) -> str | None:
    """Looks for a stretch in which the scores have lost their hold on the labels, or reversed it."""
    rows = len(span)
    sizes = [rows >> halvings for halvings in range(1, 12) if rows >> halvings >= FEWEST_ROWS]
    # An overconfident version expects too much, so the yardstick is no more than the oldest rows surely reached.
    earlier = [span.part(rows - size, rows).ranking() for size in [rows, *sizes]]
    reached = max(ranking.lead - 2 * ranking.error for ranking in earlier)
    expected = min(span.expected_lead(earlier[0].by_chance), reached)
    blocks = [(rows * block // BLOCKS, rows * (block + 1) // BLOCKS) for block in range(BLOCKS)]
    for first, end in [*((0, size) for size in sizes), *blocks]:
        ranking = span.part(first, end).ranking()
        if expected > 0 and _has_collapsed(ranking, expected, errors=3):
            which = "the newest" if first == 0 else "a stretch of"
            return f"{which} {end - first:,} labels do not follow the scores ({ranking})"
    return None


def _has_collapsed(ranking: Ranking, expected_lead: float, errors: float) -> bool:
    return ranking.lead < min(COLLAPSED * expected_lead, expected_lead - errors * ranking.error)


def _classes_swapped(window: Served, span_rows: int) -> str | None:
    """Looks for two classes whose rows are each labelled as the other more often than as themselves.

    Older rows can confirm what a small span only hints at.
    """
    if window.predicted is None:
        return None
    hinted = _confused_pairs(window.part(0, span_rows // 2), errors=0)
    rows = len(window)
    while rows * BLOCKS >= span_rows:
        clearly, probably = (_confused_pairs(window.part(0, rows), errors) for errors in (2, 1))
        for pair in sorted(clearly):
            if pair[::-1] in probably and (rows <= span_rows or pair in hinted):
                return f"classes {min(pair)} and {max(pair)} seem swapped in the newest {rows:,} labels"
        rows //= 2
    return None


def _confused_pairs(rows: Served, errors: float) -> set[tuple[int, int]]:
    """Each (predicted class, label) that outnumbers the class's right predictions by so many standard errors."""
    assert rows.predicted is not None
    known = rows.sample.labels != UNKNOWN_CLASS
    codes, counts = np.unique(
        rows.predicted[known].astype(np.int64) << 32 | rows.sample.labels[known], return_counts=True
    )
    guessed, labelled = codes >> 32, codes & 0xFFFFFFFF
    right = np.bincount(guessed, counts * (guessed == labelled))[guessed]
    confused = counts - right > errors * np.sqrt(counts + right)
    return set(zip(guessed[confused].tolist(), labelled[confused].tolist(), strict=True))
