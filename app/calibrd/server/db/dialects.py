"""Statements that differ between SQLite and PostgreSQL, or that must cost little."""

import re
from collections.abc import Sequence
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

# The database's clock in epoch milliseconds. 2440587.5 is the Julian day on which the epoch began.
SQLITE_NOW = "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)"
POSTGRES_NOW = "floor(extract(epoch FROM clock_timestamp()) * 1000)::bigint"


def is_sqlite(connection: sa.Connection) -> bool:
    return connection.dialect.name == "sqlite"


class Statement:
    """SQL with `:name` parameters that goes straight to the driver, as SQLAlchemy would take longer than it does."""

    def __init__(self, text: str, *, on_postgres: str | None = None) -> None:
        self._sqlite = text
        self._postgres = re.sub(r"(?<!:):(\w+)", r"%(\1)b", on_postgres or text)

    def run(self, connection: sa.Connection, **parameters: object) -> Any:
        """Gives the driver's cursor."""
        native: Any = connection.connection.driver_connection
        if is_sqlite(connection):
            return native.execute(self._sqlite, parameters)
        return native.execute(self._postgres, parameters, binary=True)

    def run_for_each(self, connection: sa.Connection, rows: Sequence[dict[str, Any]]) -> None:
        if len(rows) == 1:
            self.run(connection, **rows[0])
        elif rows:
            native: Any = connection.connection.driver_connection
            native.cursor().executemany(self._sqlite if is_sqlite(connection) else self._postgres, rows)


_NOW = Statement(f"SELECT {SQLITE_NOW}", on_postgres=f"SELECT {POSTGRES_NOW}")


def database_time(connection: sa.Connection) -> int:
    """Epoch milliseconds by the database's clock, the only one that every replica and worker shares."""
    return int(_NOW.run(connection).fetchone()[0])


def insert(connection: sa.Connection, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
    """An insert that offers `on_conflict_do_update` and `on_conflict_do_nothing`."""
    return sqlite.insert(table) if is_sqlite(connection) else postgresql.insert(table)


def upsert_rows(connection: sa.Connection, table: sa.Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Inserts or overwrites rows, each a tuple of all the table's columns. No key may come twice."""
    if not rows:
        return
    names = ", ".join(f'"{column.name}"' for column in table.columns)
    keys = ", ".join(f'"{column.name}"' for column in table.primary_key)
    updates = ", ".join(f'"{c.name}" = excluded."{c.name}"' for c in table.columns if not c.primary_key)
    statement = f"INSERT INTO {table.name} ({names}) {{}} ON CONFLICT ({keys}) DO UPDATE SET {updates}"
    if is_sqlite(connection):
        connection.exec_driver_sql(statement.format(f"VALUES ({', '.join('?' * len(table.columns))})"), list(rows))
        return
    types = (column.type.compile(connection.dialect).partition(" COLLATE")[0] for column in table.columns)
    arrays = ", ".join(f"%b::{name}[]" for name in types)
    # `unnest` pads short arrays with nulls, so a column of nothing but nulls need not be sent.
    columns = tuple(list(column) if column.count(None) < len(rows) else None for column in zip(*rows, strict=True))
    connection.exec_driver_sql(statement.format(f"SELECT * FROM unnest({arrays})"), columns)


def among(connection: sa.Connection, column: sa.Column[str], values: Sequence[str]) -> sa.ColumnElement[bool]:
    """`column IN values` with a single parameter, however many values there are."""
    text = orjson.dumps(values).decode()
    if is_sqlite(connection):
        return column.in_(sa.select(sa.func.json_each(text).table_valued("value").c.value))
    elements = sa.select(sa.func.json_array_elements_text(sa.cast(sa.literal(text, sa.Text), sa.JSON)))
    return column == sa.any_(sa.func.array(elements.scalar_subquery()))


def joined_bytes(connection: sa.Connection, column: sa.ColumnElement[Any]) -> sa.ColumnElement[bytes]:
    """An aggregate: a column's bytes end to end. Fetching rows one by one is ten times slower."""
    if is_sqlite(connection):
        return sa.cast(sa.func.group_concat(column, ""), sa.LargeBinary)
    return sa.func.string_agg(column, sa.literal(b"", sa.LargeBinary))
