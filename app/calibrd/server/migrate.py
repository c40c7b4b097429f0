"""Brings a database up to date. Safe when several processes start together."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from calibrd.server.db.dialects import is_sqlite, native_of
from calibrd.server.db.engine import Database
from calibrd.server.db.sqlite import journal_mode
from calibrd.server.store.calibrators import list_calibrators
from calibrd.server.store.rollups.updates import recount_rollups

VERSION_TABLE = "calibrd_version"  # Alembic's usual table may be another application's

_POSTGRES_LOCK = int.from_bytes(b"calibrd")


class UnfitDatabase(sa.exc.SQLAlchemyError):
    """The database answers, but cannot hold an installation. The message says what to change."""


def alembic_config(connection: sa.Connection) -> Config:
    if not is_sqlite(connection):
        native_of(connection).stop_preparing()  # psycopg drops every prepared statement when a table is altered
    package = Path(__file__).resolve().parent.parent
    shipped = package / "migrations"  # a wheel holds them here; a checkout, at its top level
    config = Config(attributes={"connection": connection.execution_options(text_results=True)})
    location = shipped if shipped.is_dir() else package.parents[1] / "migrations"
    config.set_main_option("script_location", str(location).replace("%", "%%"))
    config.set_main_option("version_table", VERSION_TABLE)
    return config


def migrate(database: Database) -> None:
    with (_alone_on_sqlite if database.is_sqlite else _alone_on_postgres)(database) as connection:
        is_from_first_release = _adopt_version_table(connection)
        command.upgrade(alembic_config(connection), "head")
        if is_from_first_release:  # its roll-ups have another format
            for calibrator in list_calibrators(connection):
                recount_rollups(connection, calibrator)
    if is_from_first_release and database.is_sqlite:  # that release left deleted rows in the file's free pages
        with suppress(sa.exc.OperationalError), database.engine.connect() as connection:  # busy, or out of space
            connection.exec_driver_sql("PRAGMA temp_store=FILE")  # the copy may not fit in memory
            connection.exec_driver_sql("VACUUM")
            connection.invalidate()
        database.overwrite_deleted()


@contextmanager
def _alone_on_sqlite(database: Database) -> Iterator[sa.Connection]:
    with open(f"{database.url.database}-lock", "w", opener=lambda path, flags: os.open(path, flags, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with database.engine.connect() as connection:
            mode = journal_mode(connection.dialect.loaded_dbapi.sqlite_version_info)
            connection.exec_driver_sql(f"PRAGMA journal_mode={mode}")
        with database.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection


@contextmanager
def _alone_on_postgres(database: Database) -> Iterator[sa.Connection]:
    """One transaction with a lock of its own, which also holds behind a pooler. An upgrade may take any time."""
    with database.engine.begin() as connection:
        native = native_of(connection)
        native.begin(writes=True)
        _check_postgres(connection)
        native.execute("SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL enable_seqscan = on")
        native.execute("SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0")
        native.answer_seconds = None
        try:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))
            yield connection
        except sa.exc.ProgrammingError as error:
            if getattr(error.orig, "sqlstate", None) != "42501":  # insufficient privilege
                raise
            raise UnfitDatabase(
                f"{str(error.orig).splitlines()[0]}. Its tables must be created or upgraded: GRANT CREATE ON SCHEMA to "
                "this role, or run `calibrd migrate` once as the tables' owner."
            ) from None
        finally:
            connection.detach()  # so that it is closed, with its settings


def _check_postgres(connection: sa.Connection) -> None:
    encoding, schema = connection.exec_driver_sql("SELECT current_setting('server_encoding'), current_schema()").one()
    if encoding != "UTF8":
        raise UnfitDatabase(
            f"its encoding is {encoding}, which cannot hold every id. "
            "Use one made with CREATE DATABASE … ENCODING 'UTF8' TEMPLATE template0."
        )
    if schema is None:
        raise UnfitDatabase(
            "no schema on its search_path exists and may be used. CREATE SCHEMA, and GRANT USAGE on it."
        )


def _adopt_version_table(connection: sa.Connection) -> bool:
    """Whether the database is at revision 0001, which was noted in Alembic's usual table."""
    inspector = sa.inspect(connection.execution_options(text_results=True))
    tables = set(inspector.get_table_names(inspector.default_schema_name))
    if VERSION_TABLE not in tables and {"alembic_version", "calibrators", "version_counters"} <= tables:
        connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32) PRIMARY KEY)")
        connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('0001')")
        # The earlier release then refuses to start, rather than write into a schema that it does not know.
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'calibrd' WHERE version_num = '0001'")
        return True
    if VERSION_TABLE not in tables and (taken := tables & {"calibrators", "versions", "events", "jobs", "batches"}):
        raise UnfitDatabase(
            f"another application's table is named {min(taken)!r}, as one of ours is. Use another database, or on "
            "PostgreSQL a schema of its own: add ?options=-csearch_path%3DSCHEMA to the URL."
        )
    return False
