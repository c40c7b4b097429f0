import gzip
import struct
import subprocess
from contextlib import closing

import sqlalchemy as sa
from alembic import command

from calibrd.server.db import sqlite
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.rows import relabellings
from calibrd.server.migrate import alembic_config, migrate
from tests.harness.api import ago, label, ok
from tests.harness.server import CALIBRD, ROOT, Server, environment


def test_replicas_may_migrate_together_and_the_result_is_the_schema(new_database):
    url = new_database()
    replicas = [subprocess.Popen([*CALIBRD, "migrate"], env=environment(database_url=url)) for _ in range(3)]
    assert [replica.wait(120) for replica in replicas] == [0] * 3
    database = Database(url)
    with database.write() as connection:
        command.check(alembic_config(connection))
    database.close()


def test_the_first_releases_undo_history_survives_and_its_faults_do_not(running, tmp_path):
    file = tmp_path / "calibrd.db"
    file.write_bytes(gzip.decompress((ROOT / "tests/golden/0.1.0/sqlite.db.gz").read_bytes()))
    with closing(sqlite.driver().connect(file)) as old, old:
        [(owner,)] = old.execute("SELECT id FROM calibrators WHERE name = 'binary'")
        old.execute(
            "INSERT INTO batches (id, calibrator_id, created_at, rows, first_time, last_time) "
            "VALUES (99, ?, 0, 1, 0, ?)",
            (owner, ago(0)),
        )
        ours = f"WHERE calibrator_id = {owner} AND id ="
        replaced = struct.pack("<hd", 1, -1), struct.pack("<qhd", 0, 0, 7)
        old.execute(f"UPDATE predictions SET label = ?, earlier_labels = ?, label_batch = 99 {ours} 'row-1'", replaced)
        old.execute(f"UPDATE predictions SET label_time = 3218832000000 {ours} 'row-2'")  # the year 2072
        old.execute(f"UPDATE predictions SET id = 'erased-long-ago' {ours} 'row-5'")
    client = running(Server(f"sqlite:///{file}", "--no-jobs")).client
    assert not any(b"erased-long-ago" in each.read_bytes() for each in tmp_path.iterdir())
    assert label(client, "binary", ["row-2", "erased-long-ago"], [None, 1], timestamps=[ago(0)] * 2) == {
        "corrected": 1,
        "erased": 1,
    }
    ok(client.delete("/calibrators/binary/observations/99"), 204)
    assert ok(client.get("/calibrators/binary/predictions?id=row-1")).items() >= {"label": 0, "weight": 7}.items()


def test_changes_of_labels_that_are_not_yet_tallied_survive_revision_0005(new_database):
    with closing(Database(new_database())) as database:
        with database.engine.begin() as connection:
            command.upgrade(alembic_config(connection), "0004")
            connection.exec_driver_sql(
                "INSERT INTO calibrators (id, name, signature, created_at, held, models, label_delay, missing_label, "
                "min_coverage, alarm_tolerance, data_revision) VALUES (7, 'a', '{}', 0, false, '{}', '', '', 0, 0, 1)"
            )
            note = "INSERT INTO label_changes (calibrator_id, old_entries, entries, records) VALUES (7, :a, :b, :a)"
            connection.execute(sa.text(note), [{"a": b"1", "b": b"2"}, {"a": b"3", "b": b"4"}])
        migrate(database)
        with database.read() as connection:
            kept = connection.execute(sa.select(*relabellings.c["calibrator_id", "old_entries", "entries"])).all()
    assert sorted(kept) == [(7, b"1", b"2"), (7, b"3", b"4")]
