"""Writes scores.csv: an overconfident naive Bayes model's scores on simulated customers that it was not trained on."""

from pathlib import Path

import numpy as np
from sklearn.datasets import make_classification
from sklearn.naive_bayes import GaussianNB

# Redundant features are what make naive Bayes too sure of itself.
features, labels = make_classification(
    4000, n_features=16, n_informative=4, n_redundant=12, weights=[0.7], flip_y=0.05, class_sep=0.9, random_state=7
)
scores = GaussianNB().fit(features[:3000], labels[:3000]).predict_proba(features[3000:])[:, 1]
regions = np.random.default_rng(7).choice(["north", "south", "east", "west"], len(scores), p=[0.4, 0.3, 0.2, 0.1])
rows = [f"{score:.6g},{label},{region}\n" for score, label, region in zip(scores, labels[3000:], regions, strict=True)]
Path(__file__).with_name("scores.csv").write_text("".join(["score,label,region\n", *rows]))
