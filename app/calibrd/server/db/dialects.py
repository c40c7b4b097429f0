"""Statements that differ between SQLite and PostgreSQL, or that must cost little."""

import re
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from calibrd.server.db.postgres import Connection as PostgresConnection

_PARAMETER = re.compile(r"(?<!:):(\w+)")
# Each shorthand, as SQLite and as PostgreSQL spell it. 2440587.5 is the Julian day on which the epoch began.
_SHORTHANDS = {
    # Any failure undoes the whole transaction, so SQLite need not copy each page to be able to undo one statement.
    r"^(INSERT|UPDATE) ": (r"\1 OR FAIL ", r"\1 "),
    r"NOW\(\)": (
        "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
        "floor(date_part('epoch', clock_timestamp()) * 1000)::bigint",
    ),
    r"EACH\((:\w+)\)": (
        r"json_each(\1) AS e",
        r"(SELECT place - 1 AS key, value FROM json_array_elements_text(\1::json) "
        "WITH ORDINALITY AS e(value, place)) AS e",
    ),
    r"IN\((:\w+) AS (\w+)\)": (
        r"IN (SELECT value FROM json_each(\1))",
        r"= ANY(ARRAY(SELECT json_array_elements_text(\1::json)::\2))",
    ),
}


def _expand(text: str, dialect: int) -> str:
    for shorthand, spellings in _SHORTHANDS.items():
        text = re.sub(shorthand, spellings[dialect], text)
    return text


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


native_of: Callable[[sa.Connection], Any] = attrgetter("connection.dbapi_connection")  # the driver's own connection


class Statement:
    """SQL with `:name` parameters that goes straight to the driver, as SQLAlchemy would take longer than it does.

    `NOW()` is the database's clock. `EACH(:name)` is a JSON array as a table of texts: `key`, from 0, and `value`.
    `IN(:name AS type)` tests for one of its values, in a way that an index can serve.
    """

    def __init__(self, text: str, *, on_postgres: str | None = None) -> None:
        self._sqlite = _expand(text, 0)
        text = _expand(on_postgres or text, 1)
        self._names = list(dict.fromkeys(_PARAMETER.findall(text)))
        self._postgres = _PARAMETER.sub(lambda found: f"${self._names.index(found[1]) + 1}", text).encode()

    def send(self, connection: sa.Connection, **parameters: object) -> None:
        """On PostgreSQL it travels with the next statement that is answered, or with the commit, and may fail there."""
        if isinstance(native := native_of(connection), PostgresConnection):
            native.send(self._postgres, map(parameters.__getitem__, self._names))
        else:
            native.execute(self._sqlite, parameters)

    def fetch(self, connection: sa.Connection, **parameters: object) -> list[Any]:
        if isinstance(native := native_of(connection), PostgresConnection):
            return native.fetch(self._postgres, map(parameters.__getitem__, self._names))
        rows: list[Any] = native.execute(self._sqlite, parameters).fetchall()
        return rows

    def count(self, connection: sa.Connection, **parameters: object) -> int:
        """Gives the number of rows that it changed."""
        if isinstance(native := native_of(connection), PostgresConnection):
            return native.count(self._postgres, map(parameters.__getitem__, self._names))
        return int(native.execute(self._sqlite, parameters).rowcount)


_NOW = Statement("SELECT NOW()")


def database_time(connection: sa.Connection) -> int:
    """Epoch milliseconds by the database's clock, the only one that every replica and worker shares."""
    return int(_NOW.fetch(connection)[0][0])


def insert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that offers `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if is_sqlite(connection) else postgresql.insert(table)


def json_of(values: object) -> str:
    """A list or a dict as the one parameter of `EACH`, however many values it has."""
    return orjson.dumps(values, option=orjson.OPT_NON_STR_KEYS).decode()
