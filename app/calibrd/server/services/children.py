"""Child processes that run the services' tasks."""

from contextlib import nullcontext
from functools import partial
from importlib import import_module

from calibrd.data.batch import Batch, Upload
from calibrd.errors import TooLarge
from calibrd.formats.decode import memory_needed
from calibrd.formats.fields import F
from calibrd.server.db.engine import Database
from calibrd.server.processes.memory import memory_cap
from calibrd.server.processes.pool import Ask, ProcessPool
from calibrd.server.services.context import Context
from calibrd.server.settings import Settings
from calibrd.server.store.loaded_versions import LoadedVersion, VersionFinder

# Imported while the child waits, so that its first task need not.
_WARM_MODULES = ("calibrd.server.services.fit", "calibrd.server.services.evaluate")


class Children(ProcessPool):
    """A task is called with a `Context`, whose versions come from `versions`, even while the database is down."""

    def __init__(self, settings: Settings, versions: VersionFinder) -> None:
        super().__init__(
            partial(_make_context, settings),
            lambda *wanted: versions.find(*wanted).stored,
            settings.job_timeout_seconds,
        )


class ChildContext(Context):
    """A child runs one task at a time, so it alone can cap the memory of a step."""

    def decode(self, upload: Upload, form_type: type[F]) -> tuple[F, Batch]:
        needed = memory_needed(upload, self.settings)
        try:
            with nullcontext() if needed is None else memory_cap(needed):
                return super().decode(upload, form_type)
        except MemoryError:
            if needed is None:
                raise
            detail = f"The file takes more than {needed:,} bytes to read, which is more than its footer says."
            raise TooLarge("body_too_large", detail) from None


class _ParentVersions:
    def __init__(self, ask: Ask) -> None:
        self._ask = ask

    def find(self, name: str, number: int | None, model: str | None = None) -> LoadedVersion:
        return LoadedVersion(self._ask(name, number, model))


def _make_context(settings: Settings, ask: Ask) -> Context:
    for module in _WARM_MODULES:
        import_module(module)
    return ChildContext(settings, Database(settings.database_url), _ParentVersions(ask))
