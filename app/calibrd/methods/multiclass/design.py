"""The features that `auto`'s members are fitted on, and the way from their coefficients to the served blend."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from calibrd.data.sample import UNKNOWN_CLASS, Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.methods.method import Params
from calibrd.methods.multiclass.blend import feature_map, rbf_kernel
from calibrd.methods.multiclass.curve import Curve
from calibrd.methods.multiclass.regression import Regression, principal_components
from calibrd.methods.multiclass.rows import class_major, gaps_of

# What a class's logit may depend on besides its own score: nothing, all the scores, or the likeness to landmark rows.
Family = Literal["diagonal", "linear", "kernel"]

MOST_CLASSES_FOR_MATRICES = 256
_LANDMARKS = 200
_VARIANCES = np.array([0.55, 0.15])  # of each table's values, summed over the classes: this sets the kernel's width
_VALUES_FOR_MOMENTS = 1_000_000
_LEAST_VARIANCE = 1e-3  # nearly constant scores are not magnified into noise


class Member(NamedTuple):
    family: Family
    coefficients: Floats


class _Basis(NamedTuple):
    """Features as a member is fitted on them: `rotation @ (features - centre)`."""

    rotation: Floats
    centre: Floats
    values: Floats


def _basis(features: Floats, metric: Floats) -> _Basis:
    """Principal components of `metric @ features`, with a total variance of 1."""
    centre = features.mean(axis=1, dtype=np.float64)
    variances, axes = principal_components(features, metric)
    useful = variances >= 1e-5 * variances.max()
    rotation = axes[useful] / np.sqrt(variances.sum() + _LEAST_VARIANCE)
    features -= centre[:, None].astype(features.dtype)
    return _Basis(rotation, centre, rotation.astype(features.dtype) @ features)


class Design:
    """See `blend` for the model. Every member starts from the curve's logits and adds a correction."""

    def __init__(self, sample: Sample, curve: Curve, floor: float) -> None:
        self.classes = classes = sample.scores.shape[1]
        counts, unknown = row_weights(sample), sample.labels == UNKNOWN_CLASS
        some_gaps = gaps_of(sample.scores[:: 1 + sample.scores.size // _VALUES_FOR_MOMENTS], sample.score_type, floor)
        tables = np.column_stack([curve.logits, curve.nearness])
        variances = [np.interp(some_gaps, curve.gaps, table).var(axis=0).sum() for table in tables.T]
        self._scales = np.sqrt(_VARIANCES / np.maximum(variances, _LEAST_VARIANCE))
        self._params: Params = {"classes": classes, "floor": floor, "gaps": curve.gaps, "tables": tables * self._scales}
        of_gaps = feature_map(self._params)

        def describe(scores: Floats) -> Floats:
            return of_gaps(gaps_of(scores, sample.score_type, floor))

        features = class_major(sample.scores, describe)

        # Each output's own pair of features is (φ − centre)·gain, of about unit variance.
        own, offset = [features[0::2], features[1::2]], features[0::2] / float(self._scales[0])
        self._own_centres = np.tile([channel.mean(dtype=np.float64) for channel in own], (classes, 1))
        self._own_gains = np.tile(np.sqrt(classes / _VARIANCES), (classes, 1))
        self._unknown_logit = float(np.log((counts @ unknown + 0.5) / (counts @ ~unknown + 0.5)))
        if unknown.any():
            means = np.array([channel.mean(axis=0) for channel in own])
            self._own_centres = np.vstack([self._own_centres, means.mean(axis=1)])
            self._own_gains = np.vstack([self._own_gains, 1 / (means.std(axis=1) + _LEAST_VARIANCE)])
            own = [np.vstack([channel, mean]) for channel, mean in zip(own, means, strict=True)]
            offset = np.vstack([offset, np.full_like(offset[0], self._unknown_logit)])
        centres, gains = (array.T[..., None].astype(offset.dtype) for array in (self._own_centres, self._own_gains))
        own = [(channel - centre) * gain for channel, centre, gain in zip(own, centres, gains, strict=True)]
        labels = np.where(unknown, classes, sample.labels.astype(np.intp))
        diagonal = Regression(offset, own, offset[:0], labels, counts)

        self.problems: dict[Family, Regression] = {"diagonal": diagonal}
        self._bases: dict[Family, _Basis] = {}
        if classes <= MOST_CLASSES_FOR_MATRICES:
            landmarks = self._params["landmarks"] = describe(sample.scores[_landmark_rows(diagonal)])
            likenesses = class_major(sample.scores, lambda scores: rbf_kernel(landmarks, describe(scores)))
            # Nyström's metric makes a ridge on the likenesses act as a Gaussian process prior.
            values, vectors = np.linalg.eigh(rbf_kernel(landmarks, landmarks))
            metric = (vectors / np.sqrt(np.maximum(values, 1e-4 * values.max()))).T
            self._bases = {"linear": _basis(features, np.eye(len(features))), "kernel": _basis(likenesses, metric)}
            self.problems |= {family: replace(diagonal, shared=basis.values) for family, basis in self._bases.items()}

    def params(self, members: Sequence[Member], shares: Floats) -> Params:
        """Folds every centre, gain and rotation into the matrices that `load_blend` reads. Kernel members come last."""
        slopes = np.array([member.coefficients[:, :2] for member in members]) * self._own_gains
        intercepts = np.array([member.coefficients[:, -1] for member in members]) - np.vecdot(slopes, self._own_centres)
        slopes[:, : self.classes, 0] += 1 / self._scales[0]
        intercepts[:, self.classes :] += self._unknown_logit
        params = self._params | {"slopes": slopes, "intercepts": intercepts, "shares": shares}
        for family, basis in self._bases.items():
            matrices = np.zeros((*intercepts.shape, len(basis.centre)))
            for matrix, member in zip(matrices, members, strict=True):
                if member.family == family:
                    matrix += member.coefficients[:, 2:-1] @ basis.rotation
            intercepts -= matrices @ basis.centre
            if family == "kernel":
                matrices = matrices[[member.family == family for member in members]]
            params[family] = np.ascontiguousarray(matrices.reshape(-1, len(basis.centre)).T)
        return params


def _landmark_rows(problem: Regression) -> Ints:
    """Drawn mostly from the rows that the curve gets wrong, which is where there is something to mend."""
    surprise = -np.expm1(problem.log_likelihoods(np.zeros(problem.shape)))
    chances = np.sqrt(problem.counts) * (0.15 + surprise)
    count = min(_LANDMARKS, len(chances))
    return np.random.default_rng(0).choice(len(chances), count, replace=False, p=chances / chances.sum())
