"""Statements that differ between SQLite and PostgreSQL, or that must cost little."""

import re
from collections.abc import Sequence
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

# The database's clock in epoch milliseconds. 2440587.5 is the Julian day on which the epoch began.
_SQLITE_NOW = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
_POSTGRES_NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_POSTGRES_EACH = (
    r"(SELECT place - 1 AS key, value FROM json_array_elements_text(\1::json) WITH ORDINALITY AS e(value, place)) AS e"
)


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


def native_of(connection: sa.Connection) -> Any:
    """The driver's own connection."""
    return connection.connection.dbapi_connection


class Statement:
    """SQL with `:name` parameters that goes straight to the driver, as SQLAlchemy would take longer than it does.

    `NOW()` is the database's clock. `EACH(:name)` is a JSON array as a table of texts: `key`, from 0, and `value`.
    """

    def __init__(self, text: str, *, on_postgres: str | None = None) -> None:
        self._sqlite = text.replace("NOW()", _SQLITE_NOW).replace("EACH(", "json_each(")
        text = re.sub(r"EACH\((:\w+)\)", _POSTGRES_EACH, (on_postgres or text).replace("NOW()", _POSTGRES_NOW))
        self._postgres = re.sub(r"(?<!:):(\w+)", r"%(\1)b", text)

    def run(self, connection: sa.Connection, **parameters: object) -> Any:
        """Gives the driver's cursor."""
        native = native_of(connection)
        if is_sqlite(connection):
            return native.execute(self._sqlite, parameters)
        return native.execute(self._postgres, parameters, binary=True)

    def run_for_each(self, connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
        if len(rows) == 1:
            self.run(connection, **rows[0])
        elif rows:
            native_of(connection).cursor().executemany(self._sqlite if is_sqlite(connection) else self._postgres, rows)


_NOW = Statement("SELECT NOW()")


def database_time(connection: sa.Connection) -> int:
    """Epoch milliseconds by the database's clock, the only one that every replica and worker shares."""
    return int(_NOW.run(connection).fetchone()[0])


def insert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that offers `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if is_sqlite(connection) else postgresql.insert(table)


def json_array(values: object) -> str:
    """A list or an array as the one parameter of `EACH`, however many values it has."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY).decode()
