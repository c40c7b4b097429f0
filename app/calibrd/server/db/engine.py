"""Connections and transactions."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import registry

from calibrd.errors import Unavailable
from calibrd.server.db import sqlite

logger = logging.getLogger(__name__)

LOCK_WAIT_SECONDS = 30
_DRIVERS = {"sqlite": "sqlite+newest", "postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}
# A server that vanishes without closing its sockets must become an error, not a hang.
_POSTGRES_DEFAULTS = {"connect_timeout": "3", "keepalives_idle": "5", "tcp_user_timeout": "10000"}


def _parse_url(text: str) -> sa.URL:
    url = sa.make_url(text)
    backend = url.get_backend_name()
    if backend not in _DRIVERS:
        raise sa.exc.ArgumentError(f"the database must be sqlite or postgresql, not {backend}")
    if backend == "sqlite" and url.database in (None, "", ":memory:"):
        raise sa.exc.ArgumentError("SQLite needs a file, as several processes share it: sqlite:///calibrd.db")
    return url.set(drivername=_DRIVERS[backend])


def _use_binary_results(connection: sa.Connection, cursor: Any, *_: object) -> None:
    # As text, PostgreSQL sends bytes in hexadecimal: twice the size, and slow to decode.
    if connection.get_execution_options().get("binary_results"):
        cursor.format = 1


def _prepare_postgres(connection: Any, _record: object) -> None:
    # Otherwise a frozen replica would hold a calibrator's lock, and stall the others, for ever.
    connection.execute(f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'; SET idle_in_transaction_session_timeout = '120s'")
    # Statistics lag behind a growing table. The planner then sorts a whole window to find one row that the index gives.
    connection.execute("SET enable_bitmapscan = off; SET jit = off")
    connection.commit()


class Database:
    def __init__(self, url: str) -> None:
        registry.register("sqlite.newest", sqlite.__name__, sqlite.NewestSQLite.__name__)
        self.url = _parse_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        postgres_arguments = {key: value for key, value in _POSTGRES_DEFAULTS.items() if key not in self.url.query}
        sqlite_arguments = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": "IMMEDIATE"}
        self.engine = sa.create_engine(
            self.url,
            connect_args=sqlite_arguments if self.is_sqlite else postgres_arguments,
            pool_pre_ping=not self.is_sqlite,
            pool_use_lifo=True,
            pool_timeout=10,
            hide_parameters=True,
            json_deserializer=orjson.loads,
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", sqlite.prepare_connection)
        else:
            sa.event.listen(self.engine, "connect", _prepare_postgres)
            sa.event.listen(self.engine, "before_cursor_execute", _use_binary_results)
        # SQLite has one writer, and makes the others sleep and retry; a lock hands over at once.
        self._sqlite_writer = threading.Lock()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction in which every query sees the same moment."""
        with self._connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that is durable once the block has ended."""
        if self.is_sqlite and not self._sqlite_writer.acquire(timeout=LOCK_WAIT_SECONDS):
            raise Unavailable("overloaded", "Other writes are keeping the database busy. Retry shortly.")
        try:
            with self._connect() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                connection.commit()
        finally:
            if self.is_sqlite:
                self._sqlite_writer.release()

    @contextmanager
    def _connect(self) -> Iterator[sa.Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection.execution_options(binary_results=True)
        except sa.exc.TimeoutError as error:
            raise Unavailable("overloaded", "Every database connection is in use. Retry shortly.") from error
        except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.InternalError) as error:
            logger.warning("Database error: %s", error.orig)
            detail = "The database cannot be reached, is busy or is out of space; the log has the cause. Retry shortly."
            raise Unavailable("database_unavailable", detail) from error

    def close(self) -> None:
        if self.is_sqlite:  # so that the file alone holds everything, even if another process is the last to let go
            with suppress(Unavailable), self._connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").all()
        self.engine.dispose()
