"""What SQLite's files hold, who may read them, and how large they grow."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from calibrd.server.db import engine, sqlite
from calibrd.server.db.dialects import Statement
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import version_counters
from calibrd.server.migrate import migrate
from tests.harness.api import calibrate, fit, label, observe, ok
from tests.harness.waiting import wait_for


@pytest.fixture
def database(sqlite_url):
    with closing(Database(sqlite_url)) as database:
        migrate(database)
        yield database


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
    assert sqlite.journal_mode(version) == mode


def test_commits_are_durable_and_the_files_are_the_owners_alone(database, tmp_path):
    with database.read() as connection:
        version = connection.dialect.loaded_dbapi.sqlite_version_info
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar().upper() == sqlite.journal_mode(version)
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


def test_reads_that_always_overlap_do_not_let_the_log_grow(database, monkeypatch):
    monkeypatch.setattr(sqlite, "WAL_BYTES", 2**20)
    stop, writes, sizes = threading.Event(), threading.Semaphore(0), []

    def read_until_next_writes():
        while not stop.is_set():
            with database.read() as connection:
                connection.execute(version_counters.select().limit(1)).all()
                writes.acquire(timeout=0.05)

    with ThreadPoolExecutor(3) as threads:
        readers = [threads.submit(read_until_next_writes) for _ in range(3)]
        for number in range(200):
            with database.write() as connection:
                connection.execute(version_counters.insert().values(name=f"{number:>100000}", last_version=1))
            sizes.append(sqlite.wal_bytes(database.url.database))
            writes.release()
            stop.wait(0.005)
        stop.set()
    assert [reader.exception() for reader in readers] == [None] * 3
    assert max(sizes) < 20 * 2**20  # 40 MB are written


def test_what_was_erased_undone_or_deleted_is_in_no_file(sqlite_server, name):
    client, path = sqlite_server.client, Path(sqlite_server.database_url.removeprefix("sqlite:///"))
    random = np.random.default_rng(1)
    ids, scores = [f"secret-{random.bytes(8).hex()}" for _ in range(3000)], random.random(3000).tolist()

    def readable(rows):
        # Another process holds the database, so opening its files here drops no lock.
        content = b"".join(file.read_bytes() for file in path.parent.iterdir())
        return [row for row in rows if ids[row].encode() in content or np.float64(scores[row]).tobytes() in content]

    fit(client, name, method="platt")
    for start, end in zip([*range(40), *range(40, 2000, 70)], [*range(1, 40), *range(40, 2001, 70)], strict=True):
        calibrate(client, name, scores[start:end], ids=ids[start:end])
    upload = observe(client, name, {"scores": scores[2000:], "labels": [1] * 1000, "ids": ids[2000:]})
    label(client, name, ids[:1000], [1] * 1000)
    erased = range(3, 2000, 50)
    assert readable(erased) == list(erased)
    for row in erased:
        ok(client.delete(f"/calibrators/{name}/predictions", params={"id": ids[row], "reason": f"for {ids[row]}"}), 204)
    assert readable(erased) == []
    ok(client.delete(f"/calibrators/{name}/observations/{upload['batch']}"), 204)
    assert readable(range(2000, 3000, 3)) == []
    ok(client.delete(f"/calibrators/{name}"), 204)
    wait_for(lambda: not readable(range(0, 2000, 7)), 20)


def test_small_commits_reuse_the_start_of_the_log(database, monkeypatch):
    monkeypatch.setattr(engine, "_COMMITS_PER_CHECKPOINT", 10)
    database.overwrite_deleted()
    for number in range(60):
        with database.write() as connection:
            connection.execute(version_counters.insert().values(name=str(number), last_version=1))
    assert sqlite.wal_bytes(database.url.database) < 30 * 4096  # they wrote two pages each


def test_a_read_during_a_write_does_not_take_the_writers_connection(database):
    with database.write() as first, database.read():
        pass
    with database.write() as second:
        assert second is first


def test_a_statement_that_fails_halfway_is_undone_with_its_transaction_and_not_before(database):
    insert = Statement("INSERT INTO numbers SELECT value FROM EACH(:numbers)")
    select = Statement("SELECT * FROM numbers")
    with database.write() as connection:
        connection.exec_driver_sql("CREATE TABLE numbers (number INT UNIQUE)")

    def write():
        with database.write() as connection:
            try:
                insert.send(connection, numbers="[1, 2, 1]")
            finally:
                assert select.fetch(connection) == [(1,), (2,)]  # so SQLite kept no journal of the statement

    with pytest.raises(sqlite.driver().IntegrityError):
        write()
    with database.write() as connection:
        assert select.fetch(connection) == []
