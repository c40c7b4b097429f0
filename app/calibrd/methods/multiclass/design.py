"""The features that `auto`'s members are fitted on, and the way from their coefficients to the served blend."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import scipy

from calibrd.data.sample import UNKNOWN_CLASS, Floats, Ints, Sample
from calibrd.data.weights import row_weights
from calibrd.methods.method import Params
from calibrd.methods.multiclass.curve import GapCurve, GapTables
from calibrd.methods.multiclass.regression import Regression, principal_components
from calibrd.methods.multiclass.rows import class_major, gaps_of, row_blocks
from calibrd.methods.multiclass.scarcity import sampling_offsets

# What a class's logit may depend on besides its own score: nothing, all the scores, or a kernel with landmark rows.
CorrectionFamily = Literal["diagonal", "linear", "kernel"]

MOST_CLASSES_FOR_MATRICES = 256
_LEAST_VARIANCE = 1e-3  # nearly constant scores are not magnified into noise
_LEAST_COMPONENT = 1e-4  # of the largest variance; a ridge would leave little of a smaller component

# These were tuned on the tasks of docs/results/fits.md.
_LANDMARKS = 224
_LEAST_NOVELTY = 3e-3  # the share of the kernel's variance at a landmark that the others must leave unexplained
_VARIANCES = np.array([0.55, 0.15])  # of each table's values, summed over the classes: this sets the kernel's width
_CHANCE_IF_RIGHT = 0.15  # of being a landmark, to which a row's chance of error is added


class Member(NamedTuple):
    family: CorrectionFamily
    coefficients: Floats  # shaped as a `Regression`'s


class _Basis(NamedTuple):
    """Features as a member is fitted on them: `values` is `rotation @ (features - centre)`."""

    rotation: Floats
    centre: Floats
    values: Floats


def _basis(features: Floats, metric: Floats | None = None) -> _Basis:
    """Principal components of `metric @ features`, with a total variance of 1. Centres `features` (D, n) in place."""
    centre = features.mean(axis=1)
    features -= centre[:, None]
    variances, axes = principal_components(features, metric)
    rotation = axes[variances >= _LEAST_COMPONENT * variances.max()] / np.sqrt(variances.sum() + _LEAST_VARIANCE)
    return _Basis(rotation, centre.astype(np.float64), rotation.astype(features.dtype) @ features)


def rbf_kernel(landmarks: Floats, features: Floats) -> Floats:
    """exp(−‖feature − landmark‖²), of shape (H, n), for columns `landmarks` (D, H) and `features` (D, n)."""
    exponents: Floats = 2 * landmarks.T @ features
    exponents -= np.einsum("dn,dn->n", features, features)
    exponents -= np.einsum("dh,dh->h", landmarks, landmarks)[:, None]
    np.exp(exponents, out=exponents)
    return exponents


class BlendDesign:
    """A regression for each family. See `blend` for the model: every member corrects the curve's logits."""

    def __init__(self, sample: Sample, curve: GapCurve, floor: float) -> None:
        self.classes = classes = sample.class_count
        counts, unknown = row_weights(sample), sample.labels == UNKNOWN_CLASS
        gaps = class_major(sample.scores, lambda scores: gaps_of(scores, sample.score_type, floor, -curve.gaps[0]))
        tables = np.array([curve.logits, curve.nearness])
        look_up, pairs = GapTables(curve.gaps, tables, gaps.dtype), np.empty((classes, 2, len(sample)), gaps.dtype)
        for rows in row_blocks(gaps.T):
            pairs[..., rows] = look_up(gaps[:, rows]).swapaxes(0, 1)
        self._sampling_offsets = sampling_offsets(sample, pairs[:, 0])
        offset = pairs[:, 0] + self._sampling_offsets[:, None].astype(gaps.dtype)
        self._scales = np.sqrt(_VARIANCES / np.maximum(pairs.var(axis=2).sum(axis=0), _LEAST_VARIANCE))
        pairs *= self._scales[:, None].astype(gaps.dtype)
        self._params: Params = {
            "classes": classes,
            "floor": floor,
            "gaps": curve.gaps,
            "tables": np.ascontiguousarray(tables.T * self._scales),
            "precision": gaps.dtype.name,
        }

        # Each output's own pair of features is (φ − centre)·gain, of about unit variance.
        own = pairs
        self._own_centres = np.tile(pairs.mean(axis=2).mean(axis=0, dtype=np.float64), (classes, 1))
        self._own_gains = np.tile(np.sqrt(classes / _VARIANCES), (classes, 1))
        self._unknown_logit = float(np.log((counts @ unknown + 0.5) / (counts @ ~unknown + 0.5)))
        if unknown.any():
            means = pairs.mean(axis=0)
            self._own_centres = np.vstack([self._own_centres, means.mean(axis=1)])
            self._own_gains = np.vstack([self._own_gains, 1 / (means.std(axis=1) + _LEAST_VARIANCE)])
            own = np.concatenate([pairs, means[None]])
            offset = np.vstack([offset, np.full_like(offset[0], self._unknown_logit)])
        own = own - self._own_centres[..., None].astype(gaps.dtype)
        own *= self._own_gains[..., None].astype(gaps.dtype)
        labels = np.where(unknown, classes, sample.labels.astype(np.intp))
        diagonal = Regression(offset, [own[:, 0], own[:, 1]], offset[:0], labels, counts)

        self.problems: dict[CorrectionFamily, Regression] = {"diagonal": diagonal}
        self._bases: dict[CorrectionFamily, _Basis] = {}
        if classes <= MOST_CLASSES_FOR_MATRICES:
            features = pairs.reshape(2 * classes, -1)
            linear = _basis(features)
            landmarks, metric = _spanning_landmarks(features[:, _landmark_rows(diagonal)].astype(np.float64))
            self._params["landmarks"] = np.ascontiguousarray(landmarks.T + linear.centre)
            kernel = _basis(rbf_kernel(landmarks.astype(gaps.dtype), features), metric)
            self._bases = {"linear": linear, "kernel": kernel}
            self.problems |= {family: replace(diagonal, shared=basis.values) for family, basis in self._bases.items()}

    def params(self, members: Sequence[Member], shares: Floats, *, trust_class_shares: bool) -> Params:
        """Folds every centre, gain and rotation into the matrices that `load_blend` reads. Kernel members come last."""
        slopes = np.array([member.coefficients[:, :2] for member in members]) * self._own_gains
        intercepts = np.array([member.coefficients[:, -1] for member in members]) - np.vecdot(slopes, self._own_centres)
        slopes[:, : self.classes, 0] += 1 / self._scales[0]
        intercepts[:, self.classes :] += self._unknown_logit
        if trust_class_shares:
            intercepts[:, : self.classes] += self._sampling_offsets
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


def _spanning_landmarks(candidates: Floats) -> tuple[Floats, Floats]:
    """Those of the `candidates` (D, H) that a pivoted Cholesky factorisation needs, and Nyström's metric for them.

    The metric makes a ridge on the kernel act as a Gaussian process prior (Williams and Seeger 2001). Few classes need
    few landmarks. More would cost time on every row served, and magnify float32's rounding.
    """
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(rbf_kernel(candidates, candidates), _LEAST_NOVELTY, lower=True)
    metric = scipy.linalg.solve_triangular(factor[:rank, :rank], np.eye(rank), lower=True)
    return candidates[:, order[:rank] - 1], metric


def _landmark_rows(problem: Regression) -> Ints:
    """Drawn mostly from the rows that the curve gets wrong, which is where there is something to mend."""
    chance_of_error = -np.expm1(problem.log_likelihoods(np.zeros(problem.shape)))
    chances = np.sqrt(problem.counts) * (_CHANCE_IF_RIGHT + chance_of_error)
    count = min(_LANDMARKS, len(chances))
    return np.random.default_rng(0).choice(len(chances), count, replace=False, p=chances / chances.sum())
