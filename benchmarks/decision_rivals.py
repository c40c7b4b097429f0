"""MAPIE, NannyML and bias-corrected temperature scaling, each as its documentation has it used."""

import os

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"


def claimed(sample):
    """The model's own probabilities, of shape (n, K). A margin is taken for a logit."""
    scores, are_probabilities = sample.scores, sample.score_type == "probability"
    if scores.ndim == 2:
        return scores / scores.sum(axis=1, keepdims=True) if are_probabilities else softmax(scores, axis=1)
    positive = scores if are_probabilities else expit(scores)
    return np.column_stack([1 - positive, positive])


def mapie_threshold(values, is_hit, target, risk="precision"):
    from mapie.risk_control import BinaryClassificationController

    controller = BinaryClassificationController(lambda column: np.column_stack([1 - column, column]), risk, target)
    threshold = controller.calibrate(values, is_hit.astype(int)).best_predict_param
    return np.inf if threshold is None else threshold


class Given(ClassifierMixin, BaseEstimator):
    """A model whose features are its probabilities, so that it costs no time."""

    def fit(self, probabilities, labels):
        self.classes_, self.n_features_in_ = np.arange(probabilities.shape[1]), probabilities.shape[1]
        return self

    def predict_proba(self, probabilities):
        return probabilities

    def predict(self, probabilities):
        return probabilities.argmax(axis=1)


def mapie_conformal(sample, coverages):
    """Gives a function from new rows to their sets, of shape (coverages, n, K)."""
    from mapie.classification import SplitConformalClassifier

    probabilities = claimed(sample)
    conformal = SplitConformalClassifier(Given().fit(probabilities, sample.labels), coverages)
    conformal.conformalize(probabilities, sample.labels)
    return lambda new: conformal.predict_set(claimed(new))[1].transpose(2, 0, 1)


def nannyml_accuracies(sample, chunk_size):
    """Gives a function from new rows to CBPE's estimate for each chunk of them."""
    import nannyml
    import pandas as pd

    def frame(rows):
        probabilities = claimed(rows)
        columns = {f"p{label}": column for label, column in enumerate(probabilities.T)}
        return pd.DataFrame(columns | {"predicted": probabilities.argmax(axis=1), "label": rows.labels})

    estimator = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred_proba="p1" if sample.kind == "binary" else {label: f"p{label}" for label in range(sample.class_count)},
        y_pred="predicted",
        y_true="label",
        problem_type=f"classification_{sample.kind}",
        chunk_size=chunk_size,
    )
    estimator.fit(frame(sample))

    def estimate(new):
        result = estimator.estimate(frame(new).drop(columns="label"))
        return result.filter(period="analysis").to_df()["accuracy"]["value"].to_numpy()

    return estimate


def bcts_with_em(sample):
    """Alexandari, Kundaje and Shrikumar (2020). Gives a function from new rows to the classes' shares."""

    def logs(rows):
        return np.log(np.maximum(claimed(rows), 1e-15))

    inputs, is_label = logs(sample), np.eye(sample.class_count)[sample.labels]

    def loss(parameters):
        fitted = log_softmax(parameters[0] * inputs + parameters[1:], axis=1)
        errors = (np.exp(fitted) - is_label) / len(inputs)
        return -fitted[is_label > 0].mean(), np.append((errors * inputs).sum(), errors.sum(axis=0))

    scale, *biases = minimize(loss, np.eye(sample.class_count + 1)[0], jac=True, method="L-BFGS-B").x
    prior = softmax(scale * inputs + biases, axis=1).mean(axis=0)

    def estimate(rows):
        likelihoods, shares = softmax(scale * logs(rows) + biases, axis=1) / prior, prior
        for _ in range(1000):
            shares, before = shares * ((1 / (likelihoods @ shares)) @ likelihoods) / len(likelihoods), shares
            if np.abs(shares - before).max() < 1e-6:
                break
        return shares

    return estimate
