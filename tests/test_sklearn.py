import pickle

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits, make_classification
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import estimator_checks_generator

import calibrd
from calibrd.sklearn import CalibratedClassifier

X, y = make_classification(600, n_informative=4, n_redundant=10, random_state=0)


CHECKS = [
    pytest.param(*pair, id=pair[1].func.__name__)
    for pair in estimator_checks_generator(CalibratedClassifier(LogisticRegression(), cv=3))
    if pair[1].func.__name__ != "check_array_api_input"  # it needs SciPy started in another mode, or else skips
]


@pytest.mark.parametrize(("estimator", "check"), CHECKS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_it_beats_scikit_learns_calibration_on_digits():
    train, test, train_labels, test_labels = train_test_split(*load_digits(return_X_y=True), random_state=1)

    def loss(model):
        return log_loss(test_labels, model.fit(train, train_labels).predict_proba(test))

    rivals = [CalibratedClassifierCV(GaussianNB(), method=method) for method in ("sigmoid", "isotonic", "temperature")]
    assert loss(CalibratedClassifier(GaussianNB())) < min(map(loss, rivals))


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), CalibratedClassifier(LinearSVC()))
    grid = {"calibratedclassifier__method": ["auto", "platt"], "calibratedclassifier__estimator__C": [0.1, 1]}
    labels = np.array(["stays", "leaves"])[y]
    search = GridSearchCV(pipeline, grid, scoring="neg_log_loss", cv=3, error_score="raise").fit(X, labels)
    assert search.best_score_ > -0.6
    assert (pickle.loads(pickle.dumps(search)).predict(X) == labels).mean() > 0.7


def test_a_frozen_estimator_is_calibrated_on_all_the_rows_and_not_trained_again():
    trained = GaussianNB().fit(X[:300], y[:300])
    model = CalibratedClassifier(FrozenEstimator(trained)).fit(X[300:], y[300:])
    scores = trained.predict_proba(X)[:, 1]
    np.testing.assert_array_equal(model.predict_proba(X)[:, 1], calibrd.fit(scores[300:], y[300:]).predict(scores))
    with pytest.raises(calibrd.BadData, match="frozen estimator's classes"):
        CalibratedClassifier(FrozenEstimator(trained)).fit(X, y + 1)


def test_clusters_stay_in_one_fold_so_a_memorising_model_is_not_believed():
    random = np.random.default_rng(0)
    patients = np.arange(200).repeat(5)
    features = random.normal(size=(200, 5))[patients] + random.normal(0, 0.01, (1000, 5))
    labels = random.integers(2, size=200)[patients]
    model = CalibratedClassifier(KNeighborsClassifier(3)).fit(features, labels, clusters=patients)
    assert np.abs(model.predict_proba(random.normal(size=(100, 5))) - 0.5).max() < 0.2


def test_folds_by_time_and_folds_that_lack_a_class():
    assert CalibratedClassifier(GaussianNB(), cv=TimeSeriesSplit(3)).fit(X, y).calibrator_.rows == 450
    labels = np.where(np.arange(600) >= 590, 2, y)
    for estimator in (GaussianNB(), LinearSVC()):
        model = CalibratedClassifier(estimator, cv=TimeSeriesSplit(3)).fit(X, labels)
        assert model.predict_proba(X).shape == (600, 3)


def test_a_precomputed_kernel_gives_what_its_features_do():
    on_kernel = CalibratedClassifier(SVC(kernel="precomputed")).fit(X @ X.T, y).predict_proba(X @ X.T)
    on_features = CalibratedClassifier(SVC(kernel="linear")).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(on_kernel, on_features, atol=1e-3)
