"""The rows that a refit is given, and which of them it may learn from."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from calibrd.calibrator import Calibrator
from calibrd.clock import iso
from calibrd.data.sample import EXCLUDED, UNKNOWN_CLASS, UNLABELLED, Bools, Calibrated, Floats, Ints, Sample, Selection
from calibrd.data.weights import effective_count, row_weights, variance_inflation
from calibrd.drift.label_feed import find_faults
from calibrd.drift.missing_labels import in_silent_bands, lost_class, outside_label_gaps
from calibrd.drift.timeline import thin_by_age
from calibrd.fitting.dependence import discount_clusters
from calibrd.metrics.own_rows import OWN_SHARE, Sketch, own_shares

LOSS_CHECK_VALUES = 4_000_000
CLUSTER_ROWS = 100_000  # the newest, which show how alike a cluster's rows are


class Unfit(Exception):
    """The rows can teach a refit nothing. The message says why."""


@dataclass(frozen=True)
class History:
    """Rows in time order, with sampling weights above 0. A label may be `UNLABELLED` or `EXCLUDED`."""

    sample: Sample
    known_at: Ints  # when both the row and its label had arrived
    fitted: Calibrated | None = None  # the answers of the live version's map without its correction, if they are known

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def times(self) -> Ints:
        assert self.sample.times is not None
        return self.sample.times

    def take(self, rows: Selection) -> Self:
        return type(self)(self.sample.take(rows), self.known_at[rows], self.fitted and self.fitted.take(rows))

    def between(self, start: int, end: int) -> Self:
        return self.take(slice(*self.times.searchsorted([start, end])))

    def seen_by(self, created_at: int, fitted_through: int | None) -> Bools:
        """The rows that a version may have been fitted on. It cannot have seen a label that came after it."""
        seen = self.known_at < created_at
        return seen if fitted_through is None else seen & (self.times <= fitted_through)

    def repeat_fit(self, sketch: Sketch | None) -> Bools:
        """Marks the rows of each minute in which most of those that arrived were a fit's own, sent again."""
        if not sketch or not len(self):
            return np.zeros(len(self), bool)
        minutes = (self.known_at - self.known_at.min()) // 60_000
        # The sketch holds only a share of the scores, so it can tell nothing of a minute with few rows.
        can_tell = np.bincount(minutes) * (np.asarray(sketch["limit"]) / 2**32) >= 2
        if can_tell.any():
            can_tell &= own_shares(sketch, self.sample, minutes, len(can_tell)) >= OWN_SHARE
        is_own: Bools = can_tell[minutes] if can_tell.any() else np.zeros(len(self), bool)
        return is_own


def sketch_of_fit(version: Calibrator) -> Sketch | None:
    sketch: Sketch | None = (version.score_reference or {}).get("sketch")
    return sketch


def not_excluded(history: History) -> History:
    is_kept = history.sample.labels != EXCLUDED
    return history if is_kept.all() else history.take(is_kept)


def count_silence_as_zero(history: History, live: Calibrator, before: int, notes: list[str]) -> History:
    """Labels the silent rows before a time 0, and leaves out the bands of scores in which silence means nothing."""
    sample = history.sample
    has_label = sample.labels != UNLABELLED
    is_silent = ~has_label & (history.times < before)
    if not is_silent.any():
        return history
    probabilities = live.apply(sample.scores, sample.groups, sample.times).probabilities
    is_unheard = in_silent_bands(probabilities, history.times, has_label, sample.labels == 1)
    history = replace(history, sample=replace(sample, labels=np.where(is_silent, 0, sample.labels).astype(np.int8)))
    if not is_unheard.any():
        return history
    notes.append(
        f"Left out {is_unheard.sum():,} rows in and beside bands of scores where many events were expected and no "
        "label came. If such rows are blocked, send them as `excluded`."
    )
    return history.take(~is_unheard)


def well_covered(history: History, min_coverage: float, notes: list[str]) -> History:
    """Without the stretches of time that lack too many labels. Rows without a label remain elsewhere."""
    has_label = history.sample.labels != UNLABELLED
    if has_label.all():
        return history
    covered = outside_label_gaps(history.times, has_label, min_coverage)
    if has_label.mean() < min_coverage or not (covered & has_label).any():
        figures = f"{has_label.mean():.1%} of the mature predictions have a label; min_coverage is {min_coverage}"
        raise Unfit(f"Label coverage is too low: {figures}.")
    if covered.all():
        return history
    notes.append(f"Left out {(has_label & ~covered).sum():,} rows from times with too few labels.")
    return history.take(covered)


def labelled(history: History) -> History:
    has_label = history.sample.labels != UNLABELLED
    return history if has_label.all() else history.take(has_label)


def sound_rows(history: History, answer: Calibrated, notes: list[str]) -> tuple[Selection, bool]:
    """The rows outside the stretches in which the label feed was broken, and whether it may be so now."""
    faults = find_faults(history.sample.labels, history.times, answer)
    if not faults:
        return slice(None), False
    is_sound = np.ones(len(history), bool)
    for first, end, clause, is_sure in faults:
        if end == len(history) and (is_sure or first == 0):
            raise Unfit(f"The label feed or the model looks broken: the newest {end - first:,} labels {clause}.")
        is_sound[first:end] = False
    first, end, clause, _ = max(faults, key=lambda fault: fault.end - fault.first)
    span = f"from {iso(int(history.times[first]))} to {iso(int(history.times[end - 1]))}"
    notes.append(f"Left out {(~is_sound).sum():,} rows with doubtful labels: those {span} {clause}.")
    return is_sound, not is_sound[-1]


def check_lost_labels(history: History, live: Calibrator) -> None:
    """Refuses a change that the rows without a label would explain."""
    sample = history.sample
    if not (sample.labels == UNLABELLED).any():
        return
    sample = sample.take(thin_by_age(history.times, max(LOSS_CHECK_VALUES // sample.class_count, 10_000)))
    sample = sample.take(sample.labels != UNKNOWN_CLASS)
    answer = live.apply(sample.scores, sample.groups, sample.times)
    is_binary = answer.predicted is None
    probabilities = np.c_[1 - answer.probabilities, answer.probabilities] if is_binary else answer.probabilities
    lost = lost_class(probabilities, sample.labels, row_weights(sample))
    if lost is not None:
        kind = ("negatives", "positives")[lost] if is_binary else f"class {class_name(live, lost)}"
        fault = f"the rows without a label look like {kind}, and their absence would explain the change"
        raise Unfit(f"The label feed looks biased: {fault}.")


def class_name(calibrator: Calibrator, column: int) -> str:
    classes = calibrator.signature.classes
    return repr(column if classes is None else classes[column])


def weights_as_counts(sample: Sample, probabilities: Floats) -> Floats | None:
    """Each row's worth as evidence: free of the weights' scale, less for their variance, and less in a cluster."""
    weights = None if sample.weights is None else sample.weights / sample.weights.max()
    if weights is not None and sample.kind == "binary":
        weights /= variance_inflation(sample.labels, weights, probabilities)
    elif weights is not None:
        weights *= effective_count(weights) / weights.sum()
    if sample.clusters is not None:
        newest = replace(sample, weights=None, groups={}).take(slice(-CLUSTER_ROWS, None))
        discount = row_weights(discount_clusters(newest)).mean()
        weights = np.full(len(sample), discount) if weights is None else weights * discount
    return weights
