"""Live versions in memory, so that serving needs no database."""

import logging
import threading
from collections import OrderedDict
from contextlib import suppress

import sqlalchemy as sa

from calibrd.errors import Unavailable
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import calibrators
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.loaded_versions import LoadedVersion, fetch_version

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.25
_PINNED_VERSIONS = 64
_LIVE_NUMBERS = sa.select(calibrators.c.name, calibrators.c.id, calibrators.c.live_version)


class VersionCache:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._live: dict[str, LoadedVersion] = {}
        self._pinned: OrderedDict[tuple[str, int], LoadedVersion] = OrderedDict()
        self._unloadable: set[tuple[str, int]] = set()
        # Held from reading to swapping, so that a slow poll cannot put back what a promotion has just replaced.
        self._refreshing = threading.Lock()
        self.database_is_up = True

    def peek(self, name: str, number: int | None) -> LoadedVersion | None:
        """Never blocks."""
        live = self._live.get(name)
        if number is None or (live is not None and live.number == number):
            return live
        return self._pinned.get((name, number))

    def find(self, name: str, number: int | None) -> LoadedVersion:
        if version := self.peek(name, number):
            return version
        with self._database.read() as connection:
            version = LoadedVersion(fetch_version(connection, get_calibrator(connection, name), number))
        self._pinned[name, version.number] = version
        if len(self._pinned) > _PINNED_VERSIONS:
            self._pinned.popitem(last=False)
        return version

    def refresh(self) -> None:
        """Follows the database. While that is down, what was live stays live."""
        with self._refreshing:
            reached = False
            with suppress(Unavailable), self._database.read() as connection:
                self._follow(connection)
                reached = True
            self.database_is_up = reached

    def _follow(self, connection: sa.Connection) -> None:
        rows = connection.execute(_LIVE_NUMBERS).all()
        # A name never reuses a number, so the pair names one map for ever.
        live = {
            name: self.peek(name, number) or self._load(connection, name, number) for name, _, number in rows if number
        }
        self._live = {name: version for name, version in live.items() if version is not None}
        existing = {row.id for row in rows}
        for key, version in list(self._pinned.items()):
            if version.stored.calibrator_id not in existing:
                self._pinned.pop(key, None)

    def _load(self, connection: sa.Connection, name: str, number: int) -> LoadedVersion | None:
        if (name, number) in self._unloadable:
            return None
        stored = fetch_version(connection, get_calibrator(connection, name), number)
        try:
            return LoadedVersion(stored)
        except Exception:  # one damaged version must not stop the others; a request for it meets the error in `find`
            logger.exception("Version %d of %s cannot be loaded", number, name)
            self._unloadable.add((name, number))
            return None
