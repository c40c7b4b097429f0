"""PostgreSQL as people really have it: shared, pooled, restricted, locked or frozen."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psycopg
import pytest
import sqlalchemy as sa

from benchmarks.traffic import Traffic, draw
from calibrd.clock import DAY
from calibrd.errors import Unavailable
from calibrd.server.db import postgres as connections
from calibrd.server.db.dialects import Statement, database_time, native_of
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import version_counters
from calibrd.server.migrate import migrate
from tests.harness.api import binary_rows, calibrate, fit, label, observe, ok, problem, refit, stored_report
from tests.harness.postgres import Postgres
from tests.harness.server import Server
from tests.harness.waiting import free_port, wait_for


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


def open_and_migrate(url):
    with closing(Database(url)) as database:
        migrate(database)


def test_two_schemas_are_two_installations_even_on_one_search_path(postgres):
    url = postgres.new_database()
    execute(url, "CREATE SCHEMA second")
    for name, place in (("first", url), ("second", f"{url}?options=-csearch_path%3Dsecond,public")):
        with closing(Database(place)) as database:
            migrate(database)
            with database.write() as connection:
                connection.execute(version_counters.insert().values(name=name, last_version=1))
    assert [execute(url, f"SELECT name FROM {schema}.version_counters") for schema in ("public", "second")] == [
        [("first",)],
        [("second",)],
    ]


def test_another_applications_alembic_table_is_left_alone(postgres):
    url = postgres.new_database()
    execute(url, "CREATE TABLE alembic_version (version_num text); INSERT INTO alembic_version VALUES ('0001')")
    open_and_migrate(url)
    assert execute(url, "SELECT * FROM alembic_version") == [("0001",)]
    assert execute(url, "SELECT count(*) FROM segments") == [(0,)]


def test_a_url_may_list_hosts_of_which_the_first_is_down(postgres):
    url = postgres.new_database()
    open_and_migrate(url.replace("@", f"@127.0.0.1:{free_port()},") + "?target_session_attrs=read-write")
    assert execute(url, "SELECT count(*) FROM calibrators") == [(0,)]


def test_what_cannot_work_is_refused_with_its_remedy(postgres):
    restricted, taken = postgres.new_database(), postgres.new_database()
    execute(restricted, "CREATE ROLE guest LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    execute(taken, "CREATE TABLE events (id int)")
    for url, words in {
        postgres.new_database("ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"): "SQL_ASCII.*UTF8",
        restricted.replace("calibrd@", "guest@"): "GRANT CREATE",
        f"{restricted}?options=-csearch_path%3Dnowhere": "CREATE SCHEMA",
        taken: "'events'.*search_path",
        "postgresql://calibrd@127.0.0.1:port/name": "port is not a number",
        "postgresql://calibrd@127.0.0.1:99999/name": "no port 99999",
    }.items():
        with pytest.raises(sa.exc.SQLAlchemyError, match=words):
            open_and_migrate(url)
    open_and_migrate(restricted)
    execute(restricted, "GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO guest")
    open_and_migrate(restricted.replace("calibrd@", "guest@"))


def test_the_loop_runs_through_a_pooler_in_transaction_mode(running, postgres):
    url = postgres.new_database().replace(str(postgres.port), str(running(postgres.pooler())), 1)
    client = running(Server(url)).client
    fit(client, "a", method="platt")
    for row in range(15):  # more often than the driver would take to prepare a statement
        calibrate(client, "a", [0.5], ids=[row])
        assert label(client, "a", [row], [1]) == {"matched": 1}
    observe(client, "a", binary_rows(100))
    assert stored_report(client, "a")["rows"] == 115
    assert refit(client, "a", promote="always")["outcome"] == "promoted"
    with psycopg.connect(url) as other:
        assert other.execute("SHOW lock_timeout").fetchone() == ("0",)


def test_a_small_write_sends_what_needs_no_answer_along_with_what_does(running, postgres, monkeypatch):
    database = running(closing(Database(postgres.new_database())))
    migrate(database)
    traffic, trips = Traffic(database, "a", DAY).fit(draw(np.random.default_rng(0), 100)), []
    for key in ("first", "second"):
        traffic.log([key], np.zeros(1))
    traffic.label(["first"], [1])  # which prepares the statements
    wait = connections.Connection.wait
    monkeypatch.setattr(connections.Connection, "wait", lambda *arguments: trips.append(1) or wait(*arguments))
    assert traffic.label(["second"], [1])["matched"] == 1
    assert len(trips) == 4  # the lock, the id, its segment, and the writes with their commit


def test_a_statement_that_fails_at_the_commit_takes_the_others_with_it(running, postgres):
    url = postgres.new_database()
    execute(url, "CREATE TABLE numbers (number int PRIMARY KEY)")
    database, insert = running(closing(Database(url))), Statement("INSERT INTO numbers VALUES (:number)")

    def write(*numbers, then=lambda connection: None):
        with database.write() as connection:
            for number in numbers:
                insert.send(connection, number=number)
            then(connection)

    for then in (lambda connection: None, database_time, lambda connection: connection.scalar(sa.select(1))):
        with pytest.raises((psycopg.IntegrityError, sa.exc.IntegrityError)):
            write(1, 2, 1, 3, then=then)
    with pytest.raises(ZeroDivisionError):
        write(4, then=lambda connection: 1 / 0)
    write(5, 6)
    assert execute(url, "SELECT number FROM numbers ORDER BY number") == [(5,), (6,)]


def test_a_session_that_is_ended_with_statements_queued_stores_nothing(running, postgres):
    url = postgres.new_database()
    execute(url, "CREATE TABLE numbers (number int)")
    database, insert = running(closing(Database(url))), Statement("INSERT INTO numbers VALUES (:number)")

    def write(number, is_ended):
        with database.write() as connection:
            insert.send(connection, number=number)
            if is_ended:
                execute(url, f"SELECT pg_terminate_backend({native_of(connection).info.backend_pid}, 5000)")

    write(1, is_ended=False)
    with pytest.raises(Unavailable):
        write(2, is_ended=True)
    write(3, is_ended=False)
    assert execute(url, "SELECT number FROM numbers ORDER BY number") == [(1,), (3,)]


def test_a_frozen_server_costs_one_deadline_and_is_then_not_waited_for(running, monkeypatch):
    server = running(Postgres())
    database = running(closing(Database(server.new_database())))

    def ask():
        with database.read() as connection:
            return database_time(connection)

    ask()
    with monkeypatch.context() as patch, server.frozen(), ThreadPoolExecutor(1) as threads:
        patch.setattr(connections.Connection, "answer_seconds", 0.3)
        with pytest.raises(Unavailable) as first:
            ask()
        assert "did not answer" in str(first.value.__cause__)
        assert not database.is_up
        prober = threads.submit(ask)
        wait_for(database._prober.locked, pause=0.01)
        with pytest.raises(Unavailable) as refused:
            ask()
        assert refused.value.__cause__ is None
        assert isinstance(prober.exception(), Unavailable)
    assert ask() > 0
    assert database.is_up
    server.crash()
    server.start()
    assert ask() > 0  # the idle connection that the restart ended is not used


def test_a_locked_calibrator_gets_503_and_holds_up_no_other(running, postgres):
    server = running(Server(postgres.new_database(), "--no-jobs"))
    for name in ("locked", "free"):
        fit(server.client, name, method="identity")
    with psycopg.connect(server.database_url) as holder, ThreadPoolExecutor(20) as threads:
        holder.execute("SELECT FROM calibrators WHERE name = 'locked' FOR UPDATE")
        bodies = {"/calibrate": {"name": "locked", "scores": [0.5]}, "/calibrators/locked/labels": {"labels": [1]}}
        stuck = [
            threads.submit(server.client.post, path, json=body | {"ids": [row]})
            for row in range(10)
            for path, body in bodies.items()
        ]
        wait_for(lambda: execute(server.database_url, "SELECT count(*) FROM pg_locks WHERE NOT granted")[0][0] >= 2)
        calibrate(server.client, "free", [0.5], ids=["a"])
        assert not any(request.done() for request in stuck)
        for request in stuck:
            problem(request.result(), 503)
    assert ok(server.client.get("/readyz"))["database"] == "up"
    calibrate(server.client, "locked", [0.5], ids=["a"])
