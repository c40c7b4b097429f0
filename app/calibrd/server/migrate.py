"""Brings a database up to date. Safe when several processes start together."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config

from calibrd.server.db.engine import Database
from calibrd.server.db.sqlite import journal_mode
from calibrd.server.jobs.engine import migrate_job_engine

_POSTGRES_LOCK = int.from_bytes(b"calibrd")


def alembic_config(connection: sa.Connection) -> Config:
    package = Path(__file__).resolve().parent.parent
    shipped = package / "migrations"  # a wheel holds them here; a checkout, at its top level
    config = Config(attributes={"connection": connection.execution_options(binary_results=False)})
    location = shipped if shipped.is_dir() else package.parents[1] / "migrations"
    config.set_main_option("script_location", str(location).replace("%", "%%"))
    return config


@contextmanager
def _alone(database: Database) -> Iterator[None]:
    if database.is_sqlite:
        with open(f"{database.url.database}-lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            with database.engine.connect() as connection:
                mode = journal_mode(connection.dialect.loaded_dbapi.sqlite_version_info)
                connection.exec_driver_sql(f"PRAGMA journal_mode={mode}")
            yield
        return
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Polled: a waiting statement holds a snapshot, for which the holder's CREATE INDEX CONCURRENTLY would wait.
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(_POSTGRES_LOCK))):
            connection.execute(sa.select(sa.func.pg_sleep(0.05)))
        try:
            yield
        finally:
            connection.execute(sa.select(sa.func.pg_advisory_unlock(_POSTGRES_LOCK)))


def migrate(database: Database) -> None:
    with _alone(database):
        with database.write() as connection:
            command.upgrade(alembic_config(connection), "head")
        migrate_job_engine(database)
