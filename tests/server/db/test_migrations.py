import subprocess

from alembic import command

from calibrd.server.db.engine import Database
from calibrd.server.migrate import alembic_config
from tests.harness.server import CALIBRD, environment


def test_replicas_may_migrate_together_and_the_result_is_the_schema(new_database):
    url = new_database()
    replicas = [subprocess.Popen([*CALIBRD, "migrate"], env=environment(database_url=url)) for _ in range(3)]
    assert [replica.wait(120) for replica in replicas] == [0] * 3
    database = Database(url)
    with database.write() as connection:
        command.check(alembic_config(connection))
    database.close()
