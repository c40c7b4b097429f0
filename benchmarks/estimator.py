"""Test log-loss of `CalibratedClassifier` beside scikit-learn's `CalibratedClassifierCV`, on its bundled data sets."""

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from benchmarks.markdown import table
from calibrd.sklearn import CalibratedClassifier

SPLITS = 10
DATA = {"digits": load_digits, "breast cancer": load_breast_cancer}
MODELS = {
    "naive Bayes": GaussianNB(),
    "random forest": RandomForestClassifier(50, random_state=0),
    "linear SVM": make_pipeline(StandardScaler(), LinearSVC(C=0.1)),
}
RIVAL_METHODS = ("sigmoid", "isotonic", "temperature")


def mean_loss(model, features, labels):
    losses = []
    for seed in range(SPLITS):
        train, test, train_labels, test_labels = train_test_split(features, labels, stratify=labels, random_state=seed)
        losses.append(log_loss(test_labels, model.fit(train, train_labels).predict_proba(test)))
    return np.mean(losses)


def main():
    rows = []
    for data, load in DATA.items():
        for name, model in MODELS.items():
            rivals = [CalibratedClassifierCV(model, method=method) for method in RIVAL_METHODS]
            losses = [mean_loss(each, *load(return_X_y=True)) for each in (CalibratedClassifier(model), *rivals)]
            rows.append([data, name, *(f"{loss:.3f}" for loss in losses)])
    print(table(["Data", "Model", "calibrd", *RIVAL_METHODS], rows))


if __name__ == "__main__":
    main()
