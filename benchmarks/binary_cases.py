"""Populations of binary scores to calibrate: simulated ones with a known truth, and trained classifiers."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr
from sklearn import datasets, ensemble, linear_model, naive_bayes, neighbors, neural_network, svm, tree
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

ROWS = 20_000


class Population(NamedTuple):
    name: str
    score_type: str
    scores: np.ndarray
    truth: np.ndarray  # each row's true probability; or its label, where that is all that is known


def simulated() -> Iterator[Population]:
    random = np.random.default_rng(1)
    for base, (mean, spread) in {"common": (-0.3, 1.5), "sharp": (-1.0, 4.0), "rare": (-4.5, 1.4)}.items():
        noise = random.normal(size=ROWS)
        x = mean + spread * noise
        p = expit(x)
        wild = random.random(ROWS) < 0.01
        shapes = {
            "calibrated": ("probability", p, p),
            "overconfident": ("probability", expit(2.5 * x), p),
            "underconfident": ("logit", 0.5 * x, p),
            "undersampled": ("probability", expit(x + 2.3), p),
            "label_noise": ("probability", p, 0.9 * p + 0.1 * p.mean()),
            "saturated": ("probability", expit(12 * x + x**3), p),
            "atoms": ("probability", np.clip(1.6 * ndtr(noise) - 0.4, 0, 1), p),
            "votes": ("probability", random.binomial(20, expit(1.3 * x)) / 20, p),
            "five_ties": ("probability", (np.floor(5 * ndtr(noise)) + 0.5) / 5, p),
            "narrow": ("probability", expit(x / 100), p),
            "outliers": ("margin", np.where(wild, 1e4 * random.standard_cauchy(ROWS), x), p),
            "skewed": ("margin", np.exp(noise), p),
            "plateau": ("margin", noise, expit(mean + spread * (noise - np.clip(noise, -0.6, 0.4)))),
            "step": ("margin", noise, expit(mean + spread * (0.4 * noise + (noise > 0.5)))),
            "hinge": ("logit", x, expit(mean + spread * np.maximum(noise, 0.2 * noise))),
            "useless": ("probability", p, np.full(ROWS, p.mean())),
        }
        for shape, columns in shapes.items():
            yield Population(f"{base}/{shape}", *columns)


def _tables() -> Iterator[tuple[str, np.ndarray, np.ndarray, int]]:
    """Name, features, labels, and how many of the first rows train the classifiers."""
    random = np.random.default_rng(2)
    features, labels = datasets.make_classification(
        ROWS, 20, n_informative=8, n_redundant=6, n_clusters_per_class=3, flip_y=0.04, random_state=0
    )
    yield "clusters", features, labels, 2_000
    features, labels = datasets.make_classification(
        ROWS, 12, n_informative=6, weights=[0.95], flip_y=0.005, random_state=1
    )
    yield "imbalanced", np.sinh(features / 2), labels, 3_000
    features, target = datasets.make_friedman1(ROWS, noise=3, random_state=2)
    yield "friedman", features, target > 18, 1_500
    features = np.column_stack(
        [random.random((ROWS, 20)) < np.geomspace(0.005, 0.4, 20), random.lognormal(size=(ROWS, 4))]
    )
    risk = features[:, :20] @ random.normal(size=20) + np.log1p(features[:, 20] * features[:, 21]) * (
        1 + features[:, 19]
    )
    yield "sparse", features, random.random(ROWS) < expit(risk - risk.mean() - 1.5), 2_000
    features, digits = datasets.load_digits(return_X_y=True)
    order = random.permutation(len(digits))
    yield "digits", features[order], digits[order] % 2, 250


def trained() -> Iterator[Population]:
    models = {
        "logistic": linear_model.LogisticRegression(),
        "naive_bayes": naive_bayes.GaussianNB(),
        "tree": tree.DecisionTreeClassifier(max_depth=6, random_state=0),
        "forest": ensemble.RandomForestClassifier(40, random_state=0),
        "boosted": ensemble.HistGradientBoostingClassifier(max_iter=60, learning_rate=0.2, class_weight="balanced"),
        "adaboost": ensemble.AdaBoostClassifier(n_estimators=40, random_state=0),
        "neighbours": neighbors.KNeighborsClassifier(15),
        "network": neural_network.MLPClassifier((48,), learning_rate_init=0.02, max_iter=80, random_state=0),
        "svm": svm.SVC(C=5),
    }
    for table, features, labels, training in _tables():
        features, labels = scale(features), labels.astype(np.float64)
        for name, model in models.items():
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(features[:training], labels[:training])
            rest = features[training:]
            scored = (
                ("margin", model.decision_function(rest))
                if name == "svm"
                else ("probability", model.predict_proba(rest)[:, 1])
            )
            yield Population(f"{table}/{name}", *scored, labels[training:])
