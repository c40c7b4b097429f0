"""A version as it is stored, and as it is held in memory to answer requests."""

from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import sqlalchemy as sa

from calibrd.blob import read_blob
from calibrd.calibrator import Calibrator
from calibrd.data.batch import Batch
from calibrd.data.forms import Form
from calibrd.data.sample import Calibrated, Floats
from calibrd.data.signature import Signature
from calibrd.errors import Conflict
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

    @classmethod
    def of(cls, calibrator: StoredCalibrator, row: sa.Row[*tuple[Any, ...]]) -> Self:
        return cls(calibrator.name, calibrator.id, calibrator.signature, row.number, row.model, row.blob, row.checksum)


def fetch_version(
    connection: sa.Connection, calibrator: StoredCalibrator, number: int | None, model: str | None = None
) -> StoredVersion:
    """Without a `number`, the model's own live version if it has one, and otherwise `live_version`."""
    number = number or calibrator.version_for(model) or calibrator.live_version
    if number is None:
        detail = f"{calibrator.name!r} has no live version. Promote one, or name a `version`."
        raise Conflict("no_live_version", detail, "version")
    return StoredVersion.of(calibrator, get_version(connection, calibrator, number, with_blob=True))


class LoadedVersion:
    def __init__(self, stored: StoredVersion) -> None:
        self.stored = stored
        self.number = stored.number
        self.signature = stored.signature

    @cached_property
    def calibrator(self) -> Calibrator:
        """Parsed on first use, so that a process with thousands of live versions starts quickly."""
        return Calibrator(read_blob(self.stored.blob, self.stored.checksum), self.signature)

    def check(self, form: Form) -> None:
        """Refuses the scores of another upstream model."""
        if form.model is not None and self.stored.model not in (None, form.model):
            detail = (
                f"The scores are from model {form.model!r}, but version {self.number} was fitted on "
                f"{self.stored.model!r}. Fit a version for this model; `promote: model` makes it live for it alone."
            )
            raise Conflict("model_mismatch", detail, "model")

    def calibrate(self, form: Form, batch: Batch) -> tuple[Floats, Calibrated]:
        """The scores as the map took them, and its answer."""
        self.check(form)
        return self.calibrator.apply_batch(form, batch)


class VersionFinder(Protocol):
    def find(self, name: str, number: int | None, model: str | None = None) -> LoadedVersion:
        """Without a `number`, the live version that serves `model`. May block."""
