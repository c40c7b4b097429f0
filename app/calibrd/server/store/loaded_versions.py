"""A version as it is stored, and as it is held in memory to answer requests."""

from typing import NamedTuple, Protocol

import sqlalchemy as sa

from calibrd.blob import read_blob
from calibrd.data.batch import Batch, locate
from calibrd.data.conform import conform_scores, infer_signature
from calibrd.data.forms import Form
from calibrd.data.sample import Calibrated, Floats
from calibrd.data.signature import Signature
from calibrd.errors import BadData, Conflict
from calibrd.maps import load_map
from calibrd.methods.method import Params
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.versions import get_version


class StoredVersion(NamedTuple):
    name: str
    calibrator_id: int
    signature: Signature
    number: int
    model: str | None
    blob: bytes
    checksum: str

    def params(self) -> Params:
        return read_blob(self.blob, self.checksum)


def fetch_version(connection: sa.Connection, calibrator: StoredCalibrator, number: int | None) -> StoredVersion:
    """The live version if `number` is None."""
    number = number or calibrator.live_version
    if number is None:
        detail = f"{calibrator.name!r} has no live version. Promote one, or name a `version`."
        raise Conflict("no_live_version", detail, "version")
    row = get_version(connection, calibrator, number, with_blob=True)
    return StoredVersion(
        calibrator.name, calibrator.id, calibrator.signature, number, row.model, row.blob, row.checksum
    )


class LoadedVersion:
    __slots__ = ("map", "number", "signature", "stored")

    def __init__(self, stored: StoredVersion) -> None:
        self.stored = stored
        self.number = stored.number
        self.signature = stored.signature
        self.map = load_map(stored.params())

    def check(self, form: Form, batch: Batch) -> None:
        """Refuses a batch that was meant for another upstream model or another kind of score."""
        if form.model is not None and self.stored.model not in (None, form.model):
            detail = (
                f"The scores are from model {form.model!r}, but version {self.number} was fitted on "
                f"{self.stored.model!r}. Fit a version for this model."
            )
            raise Conflict("model_mismatch", detail, "model")
        infer_signature(form, batch, self.signature)

    def calibrate(self, form: Form, batch: Batch) -> tuple[Floats, Calibrated]:
        """The scores as the map took them, and its answer."""
        self.check(form, batch)
        assert batch.scores is not None
        try:
            scores = conform_scores(batch.scores, self.signature, "scores", batch.extent)
        except BadData as problem:
            raise locate(problem, batch.find_line) from None
        return scores, self.map(scores, batch.groups)


class VersionFinder(Protocol):
    def find(self, name: str, number: int | None) -> LoadedVersion:
        """The live version if `number` is None. May block."""
