"""What a client and the job worker do to one calibrator, done at times of our choosing."""

from collections.abc import Callable
from typing import Any

import orjson

from calibrd.data.batch import Upload
from calibrd.data.forms import CalibrateForm, LabelsForm, ObservationsForm
from calibrd.formats.decode import decode
from calibrd.server.demo.world import Columns
from calibrd.server.jobs.runner import Runner
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.schemas.events import Author
from calibrd.server.schemas.jobs import Job, ScheduleRequest
from calibrd.server.schemas.monitoring import Status
from calibrd.server.services.context import Context
from calibrd.server.services.fit import fit_upload, store_fit
from calibrd.server.services.labels import add_labels
from calibrd.server.services.lifecycle import change_settings
from calibrd.server.services.observe import observe
from calibrd.server.services.status import fresh_status
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.jobs import list_jobs
from calibrd.server.store.loaded_versions import LoadedVersion, fetch_version
from calibrd.server.store.rows.predictions import Predictions, log_together
from calibrd.server.store.schedules import put_schedule, queue_due_ticks


def _upload(columns: Columns, **fields: Any) -> Upload:
    return Upload(orjson.dumps(columns | fields), "application/json")


class Player:
    """`actor` is the name of the key that its admin would use."""

    def __init__(self, context: Context, name: str, actor: str) -> None:
        self.name = name
        self._by = Author(actor)
        self._context = context
        self._database = context.database

    def fit(self, columns: Columns, now: int, **fields: Any) -> None:
        fit = fit_upload(self._context, _upload(columns, **fields), self.name, None)
        store_fit(self._database, self.name, fit, now, self._by)

    def configure(self, settings: CalibratorSettings, schedule: ScheduleRequest, now: int) -> None:
        with self._database.write() as connection:
            calibrator = change_settings(connection, self.name, settings, now, self._by)
            put_schedule(connection, calibrator, schedule, now, self._by)

    def predict(self, columns: Columns, now: int) -> None:
        form, batch = decode(_upload(columns, name=self.name), CalibrateForm, self._context.settings)
        version = self._live_version(None)
        log_together(self._database, [Predictions.of(version, form, batch, *version.calibrate(form, batch), now)])

    def label(self, columns: Columns, now: int) -> None:
        form, batch = decode(_upload(columns), LabelsForm, self._context.settings)
        add_labels(self._database, self.name, form, batch, now)

    def observe(self, columns: Columns, now: int, **fields: Any) -> None:
        form, batch = decode(_upload(columns, **fields), ObservationsForm, self._context.settings)
        observe(self._database, self._live_version(form.model), form, batch, now)

    def status(self, now: int) -> Status:
        """As a worker's look does, this records an alarm that has begun or ended."""
        return Status(**fresh_status(self._database, self.name, now))

    def refit_if_due(self, now: int) -> Job | None:
        with self._database.write() as connection:
            if not queue_due_ticks(connection, now):
                return None
        Runner(self._database, "demo", self._run_here, clock=lambda _: now).run_queued_jobs()
        with self._database.read() as connection:
            return list_jobs(connection, get_calibrator(connection, self.name), limit=1)[0]

    def _live_version(self, model: str | None) -> LoadedVersion:
        """From the database, since the cache would learn of a promotion only after many simulated days."""
        with self._database.read() as connection:
            return LoadedVersion(fetch_version(connection, get_calibrator(connection, self.name), None, model))

    def _run_here(self, task: Callable[..., Any], *arguments: Any) -> Any:
        return task(self._context, *arguments)
