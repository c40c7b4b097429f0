"""SQLite, through the newest build at hand."""

import importlib
import importlib.util
import os
from contextlib import suppress
from types import ModuleType
from typing import Any

import sqlalchemy as sa

BUSY_SECONDS = 4
WAL_BYTES = 128 * 2**20  # beyond this, new reads wait until the write-ahead log has been emptied

_PRAGMAS = (
    "synchronous=FULL",
    "foreign_keys=ON",
    "cache_size=-32000",
    "wal_autocheckpoint=10000",  # a batch of random ids dirties thousands of pages, most of them again in the next
    f"journal_size_limit={WAL_BYTES // 2}",
    "secure_delete=ON",
    "temp_store=MEMORY",  # or ids would be sorted through files that nothing overwrites
)
_CHECKPOINT_MILLISECONDS = 50  # how long a checkpoint that waits for readers may keep writers out


def driver() -> ModuleType:
    return importlib.import_module("pysqlite3.dbapi2" if importlib.util.find_spec("pysqlite3") else "sqlite3")


def journal_mode(version: tuple[int, ...]) -> str:
    """WAL only where it is safe: other builds can lose commits when a write meets a checkpoint."""
    mended = version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)
    return "WAL" if mended else "DELETE"


def create_privately(path: str) -> None:
    """SQLite gives its other files the database's permissions.

    An existing file is not opened: closing it would drop the locks that this process holds on it.
    """
    with suppress(FileExistsError):
        os.close(os.open(os.path.realpath(path), os.O_CREAT | os.O_EXCL, 0o600))


def prepare_connection(connection: Any, _record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def wal_bytes(path: str) -> int:
    try:
        return os.stat(f"{path}-wal").st_size
    except FileNotFoundError:
        return 0


def empty_wal(connection: sa.Connection) -> bool:
    """Moves the write-ahead log into the database file and truncates it. False if a reader still needs it."""
    # The copying is done first, by a checkpoint that keeps no writer waiting.
    _, frames, copied = connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
    connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_MILLISECONDS if copied == frames else 0}")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
