"""SQLite, through the newest build at hand."""

import importlib
import importlib.util
from typing import Any

from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite

_PRAGMAS = (
    "synchronous=FULL",
    "foreign_keys=ON",
    "cache_size=-32000",
    "wal_autocheckpoint=10000",  # a batch of random ids dirties thousands of pages, most of them again in the next
    "journal_size_limit=134217728",
    "secure_delete=FAST",
)


class NewestSQLite(SQLiteDialect_pysqlite):
    """A dialect rather than `module=`, so that an engine made from our URL by the job engine has the same build.

    Two builds that hold one file open in a process break each other's locks.
    """

    supports_statement_cache = True

    @classmethod
    def import_dbapi(cls) -> Any:
        return importlib.import_module("pysqlite3.dbapi2" if importlib.util.find_spec("pysqlite3") else "sqlite3")


def journal_mode(version: tuple[int, ...]) -> str:
    """WAL only where it is safe: other builds can lose commits when a write meets a checkpoint."""
    mended = version >= (3, 51, 3) or (3, 50, 7) <= version < (3, 51) or (3, 44, 6) <= version < (3, 45)
    return "WAL" if mended else "DELETE"


def prepare_connection(connection: Any, _record: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
