"""Seeded scores of an overconfident classifier."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from calibrd.data.sample import Attribute, Sample

TRAINING_ROWS = 20_000  # for a map whose use is timed, not its fit


class Shape(NamedTuple):
    rows: int
    classes: int = 0  # none if binary
    attributes: int = 0
    values: int = 0  # of each attribute

    def __str__(self) -> str:
        if self.attributes:
            return f"{self.rows:,} × {self.attributes * self.values} groups"
        return f"{self.rows:,} × {self.classes:,}" if self.classes else f"{self.rows:,}"

    def sample(self, seed: int = 0) -> Sample:
        random = np.random.default_rng([seed, *self])
        return self._multiclass(random) if self.classes else self._binary(random)

    def _binary(self, random: np.random.Generator) -> Sample:
        """Each group shifts the true log-odds, which the scores do not know."""
        log_odds = random.normal(-0.7, 1.5, self.rows)
        scores = expit(1.6 * log_odds + 0.4)
        groups = {}
        for attribute in range(self.attributes):
            codes = random.integers(self.values, size=self.rows, dtype=np.int32)
            groups[f"a{attribute}"] = Attribute(tuple(f"v{value}" for value in range(self.values)), codes)
            log_odds += np.linspace(-0.3, 0.3, self.values)[codes]
        labels = (random.random(self.rows) < expit(log_odds)).astype(np.int64)
        return Sample(scores, labels, "probability", groups=groups)

    def _multiclass(self, random: np.random.Generator) -> Sample:
        """float32 logits, as networks give them. About three predictions in four are right."""
        labels = random.integers(self.classes, size=self.rows)
        lead = 1 + np.sqrt(1.4 * np.log(self.classes))
        logits = random.standard_normal((self.rows, self.classes), dtype=np.float32)
        logits[np.arange(self.rows), labels] += lead
        logits += 0.1 * np.cos(np.arange(self.classes))
        logits *= 1.6 * lead
        return Sample(logits, labels, "logit")


IMAGENET = Shape(25_000, 1_000)
MULTICLASS = (Shape(10_000, 10), Shape(10_000, 100), IMAGENET)
FEW_GROUPS = Shape(50_000, attributes=4, values=3)
MANY_GROUPS = Shape(1_000_000, attributes=10, values=10)
