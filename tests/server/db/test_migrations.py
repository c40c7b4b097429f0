import subprocess

import pytest
from alembic import command

from calibrd.server.db.engine import Database
from calibrd.server.db.sqlite import journal_mode
from calibrd.server.migrate import alembic_config, migrate
from tests.harness.server import CALIBRD, environment


def test_replicas_may_migrate_together_and_the_result_is_the_schema(new_database):
    url = new_database()
    replicas = [subprocess.Popen([*CALIBRD, "migrate"], env=environment(database_url=url)) for _ in range(4)]
    assert [replica.wait(120) for replica in replicas] == [0] * 4
    database = Database(url)
    with database.write() as connection:
        command.check(alembic_config(connection))
    database.close()


@pytest.mark.parametrize(
    ("version", "mode"),
    [
        ((3, 40, 1), "DELETE"),
        ((3, 44, 6), "WAL"),
        ((3, 45, 0), "DELETE"),
        ((3, 50, 7), "WAL"),
        ((3, 51, 2), "DELETE"),
        ((3, 51, 3), "WAL"),
    ],
)
def test_wal_is_used_only_where_the_checkpoint_bug_is_mended(version, mode):
    assert journal_mode(version) == mode


def test_sqlite_commits_are_durable(sqlite_url):
    database = Database(sqlite_url)
    migrate(database)
    with database.read() as connection:
        version = connection.dialect.loaded_dbapi.sqlite_version_info
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar().upper() == journal_mode(version)
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
    database.close()
