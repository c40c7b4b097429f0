"""calibrd as a scikit-learn estimator."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import Tags, _safe_indexing, assert_all_finite, get_tags, indexable
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, has_fit_parameter

from calibrd.data.sample import Floats, Ints, ScoreType, code_type
from calibrd.errors import BadData
from calibrd.library import fit

__all__ = ["CalibratedClassifier"]


class CalibratedClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose probabilities are calibrated by calibrd.

    Every row is scored by a copy of `estimator` that was trained without it, and one calibrator is fitted to those
    scores. `estimator` is then trained on all the rows, so a prediction costs one model and not one for each fold.

    Parameters
    ----------
    estimator : classifier
        It needs `predict_proba` or `decision_function`. One that is already trained goes in a
        `sklearn.frozen.FrozenEstimator`: then all the rows calibrate it, and they must be new to it.
    method : str, default="auto"
        The calibration method, as in `calibrd.fit`.
    cv : int, splitter or iterable of splits, default=5
        An integer is that many stratified folds. It is not used for a frozen estimator.
    options : dict, optional
        The method's options.
    n_jobs : int, optional
        How many folds to train at once.

    Attributes
    ----------
    estimator_ : classifier
        The trained model.
    calibrator_ : calibrd.Calibrator
        The map from its scores to probabilities, with `validation`, `warnings` and `plot`. With two classes it takes
        the score of `classes_[1]`.
    classes_ : ndarray of shape (n_classes,)
        The labels, in the order of the columns of `predict_proba`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from calibrd.sklearn import CalibratedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> CalibratedClassifier(GaussianNB()).fit(X, y).predict_proba(X[:2]).shape
    (2, 3)
    """

    def __init__(
        self,
        estimator: Any,
        method: str = "auto",
        cv: Any = 5,
        *,
        options: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.method = method
        self.cv = cv
        self.options = options
        self.n_jobs = n_jobs

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, *, clusters: ArrayLike | None = None
    ) -> Self:
        """Trains the estimator, unless it is frozen, and fits the calibrator.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Whatever `estimator` takes.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : array-like of shape (n_samples,), optional
            Whole numbers count as so many copies of a row, as they do throughout scikit-learn. Of other weights only
            the ratios matter. They reach `estimator` too, if its `fit` takes them.
        clusters : array-like of shape (n_samples,), optional
            Rows with one value, such as one patient's, are not independent and stay in one fold. A splitter gets
            them as its `groups`.

        Returns
        -------
        self
        """
        targets = column_or_1d(y, warn=True)
        assert_all_finite(targets, input_name="y")
        check_classification_targets(targets)
        X, targets = indexable(X, targets)
        weights = None if sample_weight is None else column_or_1d(sample_weight, dtype=np.float64)
        check_consistent_length(targets, weights, clusters)
        if weights is not None and not weights.any():
            raise BadData("bad_weight", "Every `sample_weight` is zero, which leaves no rows.", "sample_weight")
        if isinstance(self.estimator, FrozenEstimator):
            self.estimator_ = self.estimator
            self.classes_ = np.asarray(self.estimator.classes_)
            rows, scores = np.arange(len(targets)), _scores(self.estimator, X, self.classes_)
        else:
            self.estimator_ = _trained(self.estimator, X, targets, weights)
            self.classes_ = np.asarray(self.estimator_.classes_)
            rows, scores = self._score_out_of_fold(X, targets, weights, clusters)
        labels = _columns_of(targets[rows], self.classes_)
        weights = np.ones(len(rows)) if weights is None else weights[rows]
        are_counts = bool((np.rint(weights) == weights).all())
        if clusters is not None:
            clusters = np.asarray(clusters)[rows]
        elif are_counts:
            scores, labels, weights = _counted_in_order(scores, labels, weights)
        self.calibrator_ = fit(
            scores,
            labels,
            method=self.method,
            options=self.options,
            score_type=_score_type(self.estimator_, self.classes_),
            weights=None if (weights == 1).all() else weights,
            weight_type="count" if are_counts else "sampling",
            clusters=clusters,
        )
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(self.estimator_, name):
                setattr(self, name, getattr(self.estimator_, name))
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Calibrated probabilities, of shape (n_samples, n_classes), in the order of `classes_`."""
        check_is_fitted(self)
        probabilities = self.calibrator_.predict(_scores(self.estimator_, X, self.classes_))
        return np.column_stack([1 - probabilities, probabilities]) if len(self.classes_) == 2 else probabilities

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable class of each row after calibration, of shape (n_samples,)."""
        columns = self.predict_proba(X).argmax(axis=1)
        predicted: NDArray[Any] = self.classes_[columns]
        return predicted

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags  # the rows go to the estimator as they are
        return tags

    def _score_out_of_fold(
        self, X: Any, y: NDArray[Any], weights: Floats | None, clusters: ArrayLike | None
    ) -> tuple[Ints, Floats]:
        """The rows that some fold held out, and their scores. A splitter by time holds out only the later ones."""
        if len(self.classes_) < 2:
            raise BadData("one_class", "A fit needs more than one class, but `y` has only one class.", "y")
        if isinstance(self.cv, int):
            splitter = (StratifiedKFold if clusters is None else StratifiedGroupKFold)(self.cv)
        else:
            splitter = check_cv(self.cv, y, classifier=True)
        splits = list(splitter.split(X, y, clusters))
        scores = Parallel(self.n_jobs)(
            delayed(_score_fold)(self.estimator, X, y, weights, train, test, self.classes_) for train, test in splits
        )
        return np.concatenate([test for _, test in splits]), np.concatenate(scores)


def _trained(estimator: Any, X: Any, y: NDArray[Any], weights: Floats | None) -> Any:
    weighted = weights is not None and has_fit_parameter(estimator, "sample_weight")
    return clone(estimator).fit(X, y, **({"sample_weight": weights} if weighted else {}))


def _score_fold(
    estimator: Any, X: Any, y: NDArray[Any], weights: Floats | None, train: Ints, test: Ints, classes: NDArray[Any]
) -> Floats:
    seen, unseen = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(estimator).input_tags.pairwise:  # a kernel's columns are rows too
        seen, unseen = _safe_indexing(seen, train, axis=1), _safe_indexing(unseen, train, axis=1)
    return _scores(_trained(estimator, seen, y[train], None if weights is None else weights[train]), unseen, classes)


def _score_type(estimator: Any, classes: NDArray[Any]) -> ScoreType:
    if hasattr(estimator, "predict_proba"):
        return "probability"
    return "margin" if len(classes) == 2 else "logit"


def _scores(estimator: Any, X: Any, classes: NDArray[Any]) -> Floats:
    """Of shape (n,) for two classes, and otherwise (n, K), even if the estimator's fold lacked a class."""
    has_probabilities = hasattr(estimator, "predict_proba")
    scores: Floats = np.asarray(estimator.predict_proba(X) if has_probabilities else estimator.decision_function(X))
    if scores.ndim == 1:
        if len(classes) == 2:
            return scores
        scores = np.column_stack([-scores, scores])
    if scores.shape[1] != len(estimator.classes_):
        detail = (
            f"The estimator gives {scores.shape[1]} scores a row for {len(estimator.classes_)} classes, but one for "
            "each class is needed. For a support vector machine, set decision_function_shape to 'ovr'."
        )
        raise BadData("bad_shape", detail, "estimator")
    if scores.shape[1] < len(classes):
        widened = np.full((len(scores), len(classes)), 0.0 if has_probabilities else scores.min())
        widened[:, _columns_of(estimator.classes_, classes)] = scores
        scores = widened
    return scores[:, 1] if len(classes) == 2 else scores


def _counted_in_order(scores: Floats, labels: Ints, counts: Floats) -> tuple[Floats, Ints, Floats]:
    """Each distinct row once, with its count, in the order of the scores.

    The calibrator's own folds are random. This makes them the same whether copies came as rows or as weights, and in
    whichever order, as scikit-learn expects of an estimator.
    """
    matrix = scores.reshape(len(scores), -1)
    order = np.argsort(matrix @ np.arange(1.0, matrix.shape[1] + 1))
    order = order[np.argsort(labels.astype(code_type(labels.max() + 1))[order], kind="stable")]  # a radix sort
    order = order[counts[order] != 0]
    matrix, labels = matrix[order], labels[order]
    starts = np.flatnonzero(np.r_[True, (matrix[1:] != matrix[:-1]).any(axis=1) | (labels[1:] != labels[:-1])])
    return scores[order[starts]], labels[starts], np.add.reduceat(counts[order], starts)


def _columns_of(labels: NDArray[Any], classes: NDArray[Any]) -> Ints:
    order = np.argsort(classes)
    columns: Ints = order[np.searchsorted(classes, labels, sorter=order).clip(max=len(classes) - 1)]
    if (unknown := classes[columns] != labels).any():
        row = int(unknown.argmax())
        detail = f"Row {row} of `y` is {labels.item(row)!r}, which is not one of the frozen estimator's classes."
        raise BadData("bad_label", detail, "y", row)
    return columns
