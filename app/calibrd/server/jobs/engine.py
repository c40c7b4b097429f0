"""Nothing to migrate."""

from calibrd.server.db.engine import Database


def migrate_job_engine(database: Database) -> None:
    pass
