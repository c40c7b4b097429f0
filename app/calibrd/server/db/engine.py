"""Connections and transactions. Every wait has a deadline, after which the caller gets `Unavailable`."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import orjson
import sqlalchemy as sa

from calibrd.errors import Unavailable
from calibrd.server.db import postgres, sqlite
from calibrd.server.db.dialects import native_of

logger = logging.getLogger(__name__)

_DRIVERS = {"sqlite": "sqlite", "postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}
_IDLE_CONNECTIONS, _MOST_CONNECTIONS = 8, 32  # the most is above the number of threads that use the database
_POOL_SECONDS = 2
_WAL_SECONDS = 3  # how long reads are held back for the write-ahead log, and then let through if that was in vain
_COMMITS_PER_CHECKPOINT = 200  # small ones would take thousands to reach the size at which SQLite makes its own
_QUIET_SECONDS = 60  # between two log entries about a database that keeps failing


def _parse_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except ValueError:
        raise sa.exc.ArgumentError(
            "its port is not a number. Several hosts are written postgresql://USER@/DATABASE?host=A:5432&host=B:5432, "
            "and an @ in a password as %40"
        ) from None
    backend = url.get_backend_name()
    if backend not in _DRIVERS:
        raise sa.exc.ArgumentError(f"the database must be sqlite or postgresql, not {backend}")
    if backend == "sqlite" and url.database in (None, "", ":memory:"):
        raise sa.exc.ArgumentError("SQLite needs a file, as several processes share it: sqlite:///calibrd.db")
    if url.port is not None and not 0 < url.port < 2**16:
        raise sa.exc.ArgumentError(f"there is no port {url.port}; the highest is 65535")
    return url.set(drivername=_DRIVERS[backend])


def _with_hosts_in_query(text: str) -> str:
    """Turns libpq's `user@a:1,b:2/name` into the form that SQLAlchemy reads."""
    scheme, _, rest = text.partition("://")
    address, _, query = rest.partition("?")
    user, at, place = address.rpartition("@")
    hosts, _, name = place.partition("/")
    if "," not in hosts:
        return text
    return f"{scheme}://{user}{at}/{name}?" + "&".join(filter(None, [*(f"host={h}" for h in hosts.split(",")), query]))


def _unavailable() -> Unavailable:
    detail = "The database cannot be reached, is busy or is out of space; the log has the cause. Retry shortly."
    return Unavailable("database_unavailable", detail)


class Database:
    """`is_up` is false from a lost connection until the next that works. Meanwhile one caller at a time tries."""

    def __init__(self, url: str) -> None:
        self.url = _parse_url(_with_hosts_in_query(url))
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.is_up = True
        options: dict[str, Any]
        if self.is_sqlite:
            self._path = os.path.realpath(str(self.url.database))
            sqlite.create_privately(self._path)
            options = {"module": sqlite.driver(), "connect_args": {"timeout": sqlite.BUSY_SECONDS}}
        else:
            defaults = {key: value for key, value in postgres.CONNECTION_DEFAULTS.items() if key not in self.url.query}
            options = {"connect_args": defaults}
        self.engine = sa.create_engine(
            self.url,
            pool_size=_IDLE_CONNECTIONS,
            max_overflow=_MOST_CONNECTIONS - _IDLE_CONNECTIONS,
            pool_use_lifo=True,
            pool_timeout=_POOL_SECONDS,
            hide_parameters=True,
            json_deserializer=orjson.loads,
            **options,
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", sqlite.prepare_connection)
        else:
            sa.event.listen(self.engine, "do_connect", postgres.connect)
            sa.event.listen(self.engine, "before_cursor_execute", postgres.before_cursor_execute)
        names = ("OperationalError", "InterfaceError", "InternalError")
        self._failures = tuple(getattr(source, n) for source in (sa.exc, self.engine.dialect.dbapi) for n in names)
        # SQLite has one writer, and makes the others sleep and retry; a lock hands over at once.
        self._sqlite_writer = threading.Lock()
        self._prober = threading.Lock()
        # The connection last used stays checked out: a trip through the pool costs a fifth of a small write. Writes
        # keep one to themselves, as SQLite drops the pages that a connection has cached whenever another has written.
        self._spare_reader: list[sa.Connection] = []
        self._spare_writer: list[sa.Connection] = []
        self._sqlite_commits = 0
        self._reading = threading.local()
        self._logged_at = self._wal_in_vain_at = -float("inf")

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction in which every query sees the same moment."""
        is_nested = getattr(self._reading, "now", False)
        if self.is_sqlite and not is_nested:
            self._bound_wal()
        self._reading.now = True
        try:
            with self._transaction(writes=False) as connection:
                yield connection
        finally:
            self._reading.now = is_nested

    def write(self) -> AbstractContextManager[sa.Connection]:
        """A transaction that is durable once the block has ended."""
        return self._transaction(writes=True)

    def overwrite_deleted(self, seconds: float = 0) -> bool:
        """Empties SQLite's write-ahead log, which holds pages as they were. False if reads outlasted `seconds`."""
        deadline = time.monotonic() + seconds
        while self.is_sqlite and sqlite.wal_bytes(self._path):
            with suppress(*self._failures, sa.exc.TimeoutError), self.engine.connect() as connection:
                if sqlite.empty_wal(connection):
                    break
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.05)
        return True

    def close(self) -> None:
        self.overwrite_deleted()  # so that the file alone holds everything, even if another process is last to let go
        self._drop_idle_connections()

    def _drop_idle_connections(self) -> None:
        for spare in (self._spare_reader, self._spare_writer):
            with suppress(IndexError):
                while True:
                    spare.pop().close()
        self.engine.dispose()

    def _connect(self, spare: list[sa.Connection]) -> sa.Connection:
        while True:
            try:
                connection = spare.pop()
            except IndexError:
                connection = self.engine.connect()
            if self.is_sqlite or not postgres.was_ended(native_of(connection)):
                return connection
            connection.invalidate()
            connection.close()

    def _bound_wal(self) -> None:
        """The log can start again only at a moment when nobody reads from it, which overlapping reads never give."""
        is_due = time.monotonic() > self._wal_in_vain_at + _WAL_SECONDS
        if is_due and sqlite.wal_bytes(self._path) > sqlite.WAL_BYTES and not self.overwrite_deleted(_WAL_SECONDS):
            self._wal_in_vain_at = time.monotonic()

    def _restart_wal_if_due(self, native: Any) -> None:
        """A commit that lengthens the log costs a fifth more than one that overwrites its start."""
        self._sqlite_commits += 1
        if self._sqlite_commits % _COMMITS_PER_CHECKPOINT == 0:
            with suppress(*self._failures):  # the commit stands all the same
                native.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    @contextmanager
    def _transaction(self, *, writes: bool) -> Iterator[sa.Connection]:
        turn = None
        if not self.is_up:
            turn = self._prober
            if not turn.acquire(blocking=False):
                raise _unavailable()
        elif writes and self.is_sqlite:
            turn = self._sqlite_writer
            if not turn.acquire(timeout=sqlite.BUSY_SECONDS):
                raise Unavailable("overloaded", "Other writes are keeping the database busy. Retry shortly.")
        try:
            spare = self._spare_writer if writes else self._spare_reader
            connection = self._connect(spare)
            native = native_of(connection)
            try:
                if self.is_sqlite:
                    native.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
                else:
                    native.begin(writes=writes)
                yield connection
                native.commit()
                connection.commit()  # SQLAlchemy knows of the transaction only if a statement went through it
            except BaseException:
                if not self.is_sqlite and native.closed:
                    connection.invalidate()
                connection.close()  # which rolls back
                raise
            if writes and self.is_sqlite:
                self._restart_wal_if_due(native)
            if spare:
                connection.close()
            else:
                spare.append(connection)
            if not self.is_up:
                self.is_up = True
                logger.warning("The database answers again.")
        except sa.exc.TimeoutError as error:
            raise Unavailable("overloaded", "Every database connection is in use. Retry shortly.") from error
        except self._failures as error:
            self._note_failure(getattr(error, "orig", error))
            raise _unavailable() from error
        finally:
            if turn:
                turn.release()

    def _note_failure(self, error: BaseException) -> None:
        # A failure without a state, or of the classes 08 and 57P, is the connection's and not one statement's.
        is_lost = not self.is_sqlite and (getattr(error, "sqlstate", None) or "08").startswith(("08", "57P"))
        if (is_lost and self.is_up) or time.monotonic() > self._logged_at + _QUIET_SECONDS:
            self._logged_at = time.monotonic()
            logger.warning("Database error: %s", error)
        if is_lost:
            self.is_up = False
            self._drop_idle_connections()  # they lead to the same server, and each would cost a deadline
