"""Simulated traffic, stored through the service's own code but without HTTP."""

import numpy as np
from scipy.special import expit, softmax

from calibrd.data.batch import Batch, Categories, Labels
from calibrd.data.forms import Form, LabelsForm, ObservationsForm
from calibrd.data.sample import EXCLUDED, UNLABELLED, Attribute, Sample
from calibrd.data.signature import Signature
from calibrd.fits import fit_sample
from calibrd.server.schemas.events import Author
from calibrd.server.services.fit import store_version
from calibrd.server.services.labels import add_labels
from calibrd.server.services.observe import observe
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.rows.predictions import Predictions, log_together
from calibrd.server.store.version_cache import VersionCache
from calibrd.server.store.versions import NewVersion


def draw(random, rows, *, classes=None, mean=-1.0, odds=1.0, attributes=(), weights=None):
    """Logits that are right but for a factor on the odds. `attributes` gives each one's number of values."""
    if classes is None:
        scores = random.normal(mean, 1.2, rows)
        labels = (random.random(rows) < expit(scores + np.log(odds))).astype(np.int8)
    else:
        scores = random.normal(0, 2, (rows, classes))
        labels = (softmax(scores, axis=1).cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
    groups = {
        f"attribute{place}": Attribute(tuple(map(str, range(size))), random.integers(-1, size, rows, dtype=np.int16))
        for place, size in enumerate(attributes)
    }
    return Sample(scores, labels, "logit", weights, "sampling", groups)


class Traffic:
    """One calibrator's."""

    def __init__(self, database, name, now):
        self.database, self.name, self.now = database, name, now

    def fit(self, sample, method="identity"):
        signature = Signature(sample.score_type, None if sample.kind == "binary" else sample.scores.shape[1])
        new = NewVersion.of(fit_sample(sample, signature, method).calibrator, sample)
        store_version(self.database, self.name, new, "always", self.now, Author(), "fitted")
        return self

    def observe(self, sample, times, ids=None, version=None):
        """Returns the batch's number."""
        labels = _as_sent(sample.labels)
        batch = Batch(len(sample), sample.scores, None, labels, sample.weights, sample.groups, ids, times)
        loaded = VersionCache(self.database).find(self.name, version)
        return observe(self.database, loaded, ObservationsForm(), batch, self.now).batch

    def log(self, ids, scores):
        version, form, batch = (
            VersionCache(self.database).find(self.name, None),
            Form(),
            Batch(len(ids), scores, ids=ids),
        )
        log_together(self.database, [Predictions.of(version, form, batch, *version.calibrate(form, batch), self.now)])

    def label(self, ids, labels, weights=None, decided_at=None):
        batch = Batch(len(ids), labels=_as_sent(labels), weights=weights, ids=ids, timestamps=decided_at)
        return add_labels(self.database, self.name, LabelsForm(), batch, self.now)

    def ask(self, query, **options):
        """Calls `stored_report`, `series` or `status_of`."""
        with self.database.read() as connection:
            return query(connection, get_calibrator(connection, self.name), self.now, **options)


def _as_sent(labels):
    values, codes = np.unique(labels, return_inverse=True)
    spellings = tuple({UNLABELLED: "", EXCLUDED: None}.get(value, str(value)) for value in values.tolist())
    return Labels(Categories(spellings, codes), may_be_missing=True)
