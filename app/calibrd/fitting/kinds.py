"""What the checks, the validation and the plotted curve of a fit do differently for binary and multiclass scores."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Attribute, Floats, Ints, Kind, Sample
from calibrd.data.weights import class_counts
from calibrd.methods.method import Map, Notice
from calibrd.methods.multiclass.rows import probabilities_of, row_blocks
from calibrd.methods.multiclass.scarcity import scarce_classes
from calibrd.numerics.pooling import distinct, quantile_starts, run_means
from calibrd.numerics.ranking import Ranking, accuracy, auroc

CURVE_POINTS = 100
PLOTTED_ROWS = 2_000
LISTED_CLASSES = 10
RANKED_VALUES = 2_000_000  # more scores than this are thinned to find the accuracy
PROJECTIONS = 16  # random directions that stand for all the classes' residuals
# These are set by judgement.
FEW_OF_A_CLASS = 30
CLEAR_LEAD = 0.25  # over chance; a handful of rows can show it, though they can prove nothing
FEWEST_PARTED = 10  # of each label, for it to be odd that some threshold other than one half parts them


class RankingCheck(NamedTuple):
    ranking: Ranking
    if_reversed: str  # the likely cause, as a clause, of a ranking that is worse than chance
    if_absent: str  # and of one that is no better
    warnings: tuple[Notice, ...] = ()


class KindRules(ABC):
    """Samples here have no weight of 0, and their weights act as counts."""

    fewest_to_validate: int  # rows of the second commonest class
    pilot_method: str  # a quick one, whose residuals show how clusters move together

    @abstractmethod
    def describe_counts(self, counts: Floats) -> str:
        """The rows of each class (K,), when fewer than two classes have any."""

    @abstractmethod
    def check_counts(self, counts: Floats) -> list[Notice]:
        """Warns of classes with few rows or none."""

    def check_shares(self, sample: Sample) -> list[Notice]:
        """Warns of classes that the labels hold far less often than the model predicts them."""
        return []

    def check_order(self, curve: list[dict[str, float]]) -> list[Notice]:
        """Warns if the plotted curve shows that the map changes the order of the scores."""
        return []

    @abstractmethod
    def rank(self, sample: Sample) -> RankingCheck:
        """How well the scores tell the labels apart."""

    @abstractmethod
    def is_flawless(self, sample: Sample) -> bool:
        """Whether the labels follow from the scores without an exception. If so, they do in any part of the rows."""

    def is_remarkably_flawless(self, sample: Sample, losses: Floats) -> bool:
        """Whether flawless rows, with these log-losses (n,), are enough to suspect the rule that they follow."""
        return True

    @abstractmethod
    def outcomes(self, sample: Sample) -> tuple[Ints, Floats]:
        """Each row's outcome (n,), 0 or 1, and a number (n,) that rises with the chance of a 1."""

    @abstractmethod
    def residuals(self, sample: Sample, calibrate: Map) -> Floats:
        """The labels less the map's probabilities, of shape (directions, n). Every class must be known."""

    @abstractmethod
    def curve_points(self, sample: Sample, calibrate: Map) -> tuple[Floats, Floats]:
        """Increasing scores, and their probabilities."""


class BinaryRules(KindRules):
    fewest_to_validate, pilot_method = 5, "auto"

    def describe_counts(self, counts: Floats) -> str:
        return f"{counts[1]:.0f} positives and {counts[0]:.0f} negatives"

    def check_counts(self, counts: Floats) -> list[Notice]:
        return [
            Notice(f"few_{name}", f"Only {count:.0f} {name}, so the map is uncertain. Hundreds give a steady one.")
            for name, count in zip(("negatives", "positives"), counts, strict=True)
            if count < FEW_OF_A_CLASS
        ]

    def check_order(self, curve: list[dict[str, float]]) -> list[Notice]:
        probabilities = np.array([point["probability"] for point in curve])
        falls = np.maximum.accumulate(probabilities) - probabilities
        if falls.max() <= 1e-9:
            return []
        detail = (
            f"The probability falls by {falls.max():.2g} as the score rises to {curve[falls.argmax()]['score']:.4g}, "
            "so the map changes the order of some rows. auto keeps it, by default."
        )
        return [Notice("not_monotone", detail)]

    def rank(self, sample: Sample) -> RankingCheck:
        return RankingCheck(
            auroc(sample),
            "this is the negative class's column",
            "the scores are the confidence in the predicted class, and the labels should say if that was right",
        )

    def is_flawless(self, sample: Sample) -> bool:
        negatives, positives = (sample.scores[sample.labels == label] for label in (0, 1))
        return bool(negatives.max(initial=-np.inf) < positives.min(initial=np.inf))

    def is_remarkably_flawless(self, sample: Sample, losses: Floats) -> bool:
        is_at_one_half = losses.max() <= np.log(2)
        return bool(is_at_one_half or class_counts(sample).min() >= FEWEST_PARTED)

    def outcomes(self, sample: Sample) -> tuple[Ints, Floats]:
        return sample.labels, sample.scores

    def residuals(self, sample: Sample, calibrate: Map) -> Floats:
        return (sample.labels - calibrate(sample.scores, {}).probabilities)[None]

    def curve_points(self, sample: Sample, calibrate: Map) -> tuple[Floats, Floats]:
        """For a row in no group. Half of the points are evenly spaced, and half lie where the rows do."""
        shares = np.linspace(0, 1, CURVE_POINTS // 2 + 1)
        low, high = sample.scores.min(), sample.scores.max()
        common = np.sort(sample.scores[:: len(sample) // PLOTTED_ROWS + 1])
        even = (low * (1 - shares) + high * shares).clip(low, high)
        scores = distinct(even, common[(shares[1:-1] * len(common)).astype(np.intp)])
        no_group = {name: Attribute(column.values, np.full(len(scores), -1)) for name, column in sample.groups.items()}
        return scores, calibrate(scores, no_group).probabilities


class MulticlassRules(KindRules):
    fewest_to_validate, pilot_method = 2, "temperature"

    def describe_counts(self, counts: Floats) -> str:
        present = [f"{counts[label]:.0f} rows of class {label}" for label in np.flatnonzero(counts)]
        return " and ".join([*present, "0 rows of any other known class"])

    def check_counts(self, counts: Floats) -> list[Notice]:
        absent = [str(label) for label in np.flatnonzero(counts == 0)]
        detail = (
            f"{len(absent)} of {len(counts)} classes have no rows ({_listed(absent)}), so little is known about them."
        )
        return [Notice("classes_without_rows", detail)] if absent else []

    def check_shares(self, sample: Sample) -> list[Notice]:
        counts = class_counts(sample)
        labels = np.flatnonzero(scarce_classes(sample) & (counts > 0))
        listed = _listed([f"class {label} has {counts[label]:.0f}" for label in labels])
        detail = (
            f"Some classes have few rows, and far fewer than the model predicts for them ({listed}). auto does not "
            "learn from so little that a class is rare; other methods may. Send `prevalence`, each class's share in "
            "production, or more rows."
        )
        return [Notice("scarce_class", detail)] if len(labels) else []

    def rank(self, sample: Sample) -> RankingCheck:
        sample = sample.take(slice(None, None, sample.scores.size // RANKED_VALUES + 1))
        predicted = sample.scores.argmax(axis=1)
        ranking = accuracy(predicted, sample)
        if not (sample.labels == 0).any():
            lowered = accuracy(predicted, replace(sample, labels=np.maximum(sample.labels - 1, UNKNOWN_CLASS)))
            if lowered.lead > max(ranking.lead, 0) + min(lowered.error, CLEAR_LEAD):
                detail = f"No label is 0, and the labels less 1 suit the scores better ({lowered}). Count from 0."
                cause = "the labels count from 1"
                return RankingCheck(ranking, cause, cause, (Notice("one_based_labels", detail),))
        cause = "the columns are not in the order of the classes"
        return RankingCheck(ranking, cause, cause)

    def is_flawless(self, sample: Sample) -> bool:
        return bool((sample.scores.argmax(axis=1) == sample.labels).all())

    def outcomes(self, sample: Sample) -> tuple[Ints, Floats]:
        return sample.scores.argmax(axis=1) == sample.labels, _claimed_confidence(sample)

    def residuals(self, sample: Sample, calibrate: Map) -> Floats:
        directions = np.random.default_rng(0).normal(size=(sample.class_count, PROJECTIONS))
        expected = [calibrate(sample.scores[rows], {}).probabilities @ directions for rows in row_blocks(sample.scores)]
        residuals: Floats = (directions[sample.labels] - np.vstack(expected)).T
        return residuals

    def curve_points(self, sample: Sample, calibrate: Map) -> tuple[Floats, Floats]:
        """Mean confidence against the mean of the largest raw probability, in bins of equal size."""
        rows = sample.take(slice(None, None, len(sample) // PLOTTED_ROWS + 1))
        claimed, confidence = _claimed_confidence(rows), calibrate(rows.scores, rows.groups).confidence
        assert confidence is not None
        order, ones = np.argsort(claimed), np.ones(len(rows))
        starts = quantile_starts(np.cumsum(ones), np.arange(1, CURVE_POINTS) / CURVE_POINTS)
        return np.sort(run_means(claimed[order], ones, starts)), run_means(confidence[order], ones, starts)


def _claimed_confidence(sample: Sample) -> Floats:
    blocks = (sample.scores[rows] for rows in row_blocks(sample.scores))
    return np.concatenate([probabilities_of(scores, sample.score_type).max(axis=1) for scores in blocks])


def _listed(items: list[str]) -> str:
    return ", ".join(items if len(items) <= LISTED_CLASSES else [*items[:LISTED_CLASSES], "…"])


RULES: dict[Kind, KindRules] = {"binary": BinaryRules(), "multiclass": MulticlassRules()}
