"""What a version adds to its method's map: what refits have learnt since the fit, and a stated prevalence.

A version has at most one correction. A refit or an adjustment replaces it, so a map never grows into a chain.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from calibrd.clock import now_ms
from calibrd.data.sample import Calibrated, Floats, Groups, Ints
from calibrd.local_time import hour_of_week
from calibrd.methods.binary.lines import load_lines
from calibrd.methods.method import Map, Params, nest, unnest
from calibrd.methods.multiclass.rows import layout, normalise, row_blocks, row_maxima, take_per_row
from calibrd.numerics.links import clip_to_open_interval

# A class's probability counts as at least this, so that a correction can raise an exact 0.
LEAST_PROBABILITY = 1e-15
LARGEST_OFFSET = 300.0  # in log-odds; its exponential and that of a sum of two stay finite


@dataclass(frozen=True)
class Correction:
    """Turns a method's probabilities into the ones to serve.

    A binary probability goes through the curve, and then its log-odds gain `shift` and the row's offsets. A row of
    class probabilities p becomes softmax(power · ln p + boost · p + shift + offsets), and its confidence goes through
    the curve.

    Attributes
    ----------
    curve : (2, knots), or None
        Increasing probabilities from 0 to 1, and what each becomes. Straight lines join them.
    shift : (1,) if binary, else (classes,); or None
    groups : the offset of each value of each attribute. Other values have none.
    weekly : (168, 1) if binary, else (168, classes); or None
        The offset of each hour of the week in `timezone`, from Monday's first.
    """

    curve: Floats | None = None
    power: float = 1.0
    boost: float = 0.0
    shift: Floats | None = None
    groups: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    weekly: Floats | None = None
    timezone: str = "UTC"

    @classmethod
    def from_params(cls, params: Params, prefix: str = "correction") -> Self:
        own = unnest(prefix, params)
        groups = {
            name: dict(zip(own.pop(f"values.{index}"), own.pop(f"offsets.{index}").tolist(), strict=True))
            for index, name in enumerate(own.pop("attributes", ()))
        }
        return cls(groups=groups, **own)

    def to_params(self, prefix: str = "correction") -> Params:
        own: Params = {"curve": self.curve, "shift": self.shift}
        if (self.power, self.boost) != (1, 0):
            own |= {"power": self.power, "boost": self.boost}
        if self.weekly is not None:
            own |= {"weekly": self.weekly, "timezone": self.timezone}
        if self.groups:
            own["attributes"] = list(self.groups)
        for index, offsets in enumerate(self.groups.values()):
            own |= {f"values.{index}": list(offsets), f"offsets.{index}": np.array(list(offsets.values()), float)}
        return nest(prefix, {key: value for key, value in own.items() if value is not None})

    @property
    def has_offsets(self) -> bool:
        return self.shift is not None or self.weekly is not None or bool(self.groups)

    def __call__(self, answer: Calibrated, groups: Groups, times: Ints | None = None) -> Calibrated:
        offsets = self._offsets(groups, times)
        if answer.predicted is not None:
            return self._correct_classes(answer, offsets)
        odds_ratios = None if offsets is None else np.exp(offsets[..., 0])

        def correct(probabilities: Floats) -> Floats:
            curved = self.along_curve(probabilities)
            if odds_ratios is None:
                return curved
            events = curved * odds_ratios
            return clip_to_open_interval(events / (1 - curved + events))

        if answer.lower is not None and answer.upper is not None:
            answer = answer._replace(lower=correct(answer.lower), upper=correct(answer.upper))
        return answer._replace(probabilities=correct(answer.probabilities))

    def along_curve(self, probabilities: Floats) -> Floats:
        return probabilities if self.curve is None else self._lines(probabilities, {}).probabilities

    @cached_property
    def _lines(self) -> Map:
        assert self.curve is not None
        knots, values = self.curve
        return load_lines({"knots": knots, "values": values, "busy": np.array([1e-6, 1 - 1e-6])}, "probability")

    def _offsets(self, groups: Groups, times: Ints | None) -> Floats | None:
        """What to add to the log-odds. It broadcasts to (rows, 1) if binary, else to (rows, classes)."""
        terms = [] if self.shift is None else [self.shift]
        for name, offsets in self.groups.items():
            if name in groups:
                values, codes = groups[name]
                by_code = [*(offsets.get(value, 0.0) for value in values), 0.0]  # the code −1 is no group
                terms.append(np.array(by_code).take(codes)[:, None])
        if self.weekly is not None:
            terms.append(self.weekly[hour_of_week(np.array([now_ms()]) if times is None else times, self.timezone)])
        if not terms:
            return None
        total: Floats = sum(terms[1:], terms[0]).clip(-LARGEST_OFFSET, LARGEST_OFFSET)
        return total

    def class_masses(self, probabilities: Floats, offsets: Floats | None) -> Floats:
        """A block of class probabilities (n, K) as corrected, in their own precision and yet to be normalised."""
        floored = probabilities.clip(LEAST_PROBABILITY, np.inf, order=layout(probabilities))
        logits = np.log(floored)
        logits *= self.power
        floored *= self.boost
        logits += floored
        if offsets is not None:
            logits += offsets.astype(logits.dtype, copy=False)
        logits -= row_maxima(logits)
        masses: Floats = np.exp(logits, logits)
        return masses

    def _correct_classes(self, answer: Calibrated, offsets: Floats | None) -> Calibrated:
        before, predicted, confidence = answer[:3]
        assert predicted is not None
        assert confidence is not None
        if offsets is not None or (self.power, self.boost) != (1, 0):
            after = np.empty(before.shape)
            for rows in row_blocks(before):
                own = offsets[rows] if offsets is not None and offsets.size > before.shape[1] else offsets
                after[rows] = clip_to_open_interval(normalise(self.class_masses(before[rows], own)))
            # A confidence may differ from its class's probability, to allow for unknown classes. It keeps that ratio.
            ratios = confidence / take_per_row(before, predicted)
            if offsets is not None:  # without them the classes keep their order, and a tie stays settled as it was
                predicted = after.argmax(1)
            before, confidence = after, clip_to_open_interval(take_per_row(after, predicted) * ratios)
        return Calibrated(before, predicted, self.along_curve(confidence))
