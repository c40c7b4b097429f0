"""Live versions in memory, so that serving needs no database."""

import threading
from collections import OrderedDict
from contextlib import suppress

import sqlalchemy as sa

from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators, versions
from calibrd.server.db.tables.events import events
from calibrd.server.store.calibrators import StoredCalibrator, get_calibrator
from calibrd.server.store.events import newest_event_id
from calibrd.server.store.loaded_versions import LoadedVersion, StoredVersion, fetch_version

POLL_SECONDS = 0.25
_PINNED_VERSIONS = 64
_NAMES_PER_QUERY = 200
_CHANGES_WHAT_IS_LIVE = events.c.type.in_(("promotion", "rollback", "model_dropped", "delete"))
_LIVE_BLOBS = sa.select(
    calibrators.c.name, versions.c.number, versions.c.model, versions.c.blob, versions.c.checksum
).join(versions, (versions.c.calibrator_id == calibrators.c.id) & (versions.c.number == calibrators.c.live_version))

# A calibrator's live versions by model. None is the key of the one that serves requests which name no model.
_ByModel = dict[str | None, LoadedVersion]


class VersionCache:
    """Follows the feed of events, so that a poll reads one number however many calibrators there are."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._live: dict[str, _ByModel] = {}
        self._pinned: OrderedDict[tuple[str, int], LoadedVersion] = OrderedDict()
        self._followed_event: int | None = None
        # Held from reading to swapping, so that a slow poll cannot put back what a promotion has just replaced.
        self._refreshing = threading.Lock()

    def peek(self, name: str, number: int | None, model: str | None = None) -> LoadedVersion | None:
        """Like `find`, but never blocks: None if the version is not in memory."""
        live = self._live.get(name, {})
        if number is None:
            return live.get(model) or live.get(None)
        # A name never reuses a number, so the pair names one map for ever.
        return next(
            (version for version in live.values() if version.number == number), self._pinned.get((name, number))
        )

    def find(self, name: str, number: int | None, model: str | None = None) -> LoadedVersion:
        """Without a `number`, the live version that serves `model`."""
        if version := self.peek(name, number, model):
            return version
        with self._database.read() as connection:
            version = LoadedVersion(fetch_version(connection, get_calibrator(connection, name), number, model))
        self._pinned[name, version.number] = version
        if len(self._pinned) > _PINNED_VERSIONS:
            self._pinned.popitem(last=False)
        return version

    def refresh(self) -> None:
        """Follows the database. While that is down, what was live stays live."""
        with self._refreshing, suppress(Unavailable), self._database.read() as connection:
            newest = newest_event_id(connection)
            names = self._changed_names(connection, newest)
            for first in range(0, len(names), _NAMES_PER_QUERY):
                self._reload(connection, names[first : first + _NAMES_PER_QUERY])
            self._followed_event = newest

    def _changed_names(self, connection: sa.Connection, newest: int) -> list[str]:
        if newest == self._followed_event:
            return []
        if self._followed_event is None or newest < self._followed_event:  # at the start, or after a restore
            return list({*self._live, *connection.scalars(sa.select(calibrators.c.name))})
        changed = sa.select(events.c.name).where(events.c.id > self._followed_event, _CHANGES_WHAT_IS_LIVE)
        return list(set(connection.scalars(changed)))

    def _reload(self, connection: sa.Connection, names: list[str]) -> None:
        named = calibrators.c.name.in_(names)
        found = {
            row.name: StoredCalibrator.from_row(row) for row in connection.execute(calibrators.select().where(named))
        }
        blobs = {row.name: row for row in connection.execute(_LIVE_BLOBS.where(named))}
        for name, calibrator in found.items():
            live: _ByModel = {}
            if name in blobs:
                default = LoadedVersion(StoredVersion.of(calibrator, blobs[name]))
                live[None] = live[calibrator.live_model] = default
            for model, number in calibrator.in_service().items():
                if model not in live:
                    live[model] = self.peek(name, number) or LoadedVersion(
                        fetch_version(connection, calibrator, number)
                    )
            self._live[name] = live
        for name in set(names) - found.keys():
            self._live.pop(name, None)
        for (name, number), version in list(self._pinned.items()):
            if name in names and (name not in found or found[name].id != version.stored.calibrator_id):
                self._pinned.pop((name, number), None)
