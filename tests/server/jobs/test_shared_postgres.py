"""Two installations in two schemas of one PostgreSQL database, behind PgBouncer in transaction mode."""

import os
import socket
import uuid

import psycopg
import pytest

from tests.harness.api import binary_rows, calibrate, fit, observe, ok, refit
from tests.harness.programs import find_program
from tests.harness.server import Process, Server
from tests.harness.waiting import free_port, wait_for


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pooled_urls(postgres, running, tmp_path):
    url, port = postgres.new_database(), free_port()
    roles = [f"role_{uuid.uuid4().hex}" for _ in range(2)]
    with psycopg.connect(url, autocommit=True) as connection:
        for role in roles:  # a role's search path begins with the schema of its own name
            connection.execute(f"CREATE ROLE {role} LOGIN; CREATE SCHEMA AUTHORIZATION {role}")
    (tmp_path / "users").write_text("".join(f'"{role}" ""\n' for role in roles))
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\n* = host=127.0.0.1 port={postgres.port}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        f"auth_type = trust\nauth_file = {tmp_path}/users\npool_mode = transaction\nserver_round_robin = 1\n"
    )
    as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # PgBouncer refuses to run as root
    running(Process([find_program("pgbouncer", "/usr/sbin"), *as_user, tmp_path / "pgbouncer.ini"], os.environ))
    wait_for(lambda: is_listening(port))
    return [f"postgresql://{role}@127.0.0.1:{port}/{url.rpartition('/')[2]}" for role in roles]


def test_a_worker_runs_its_own_installations_jobs_and_no_others(running, pooled_urls):
    with_worker, without = running(Server(pooled_urls[0])).client, running(Server(pooled_urls[1], "--no-jobs")).client
    for client in (with_worker, without):
        fit(client, "fraud", method="platt")
        observe(client, "fraud", binary_rows(odds=3, seed=1))
    job = ok(without.post("/calibrators/fraud/refit"), 202)["job"]
    assert refit(with_worker, "fraud", promote="always")["outcome"] == "promoted"
    assert ok(without.get(f"/jobs/{job}"))["state"] == "queued"
    assert [calibrate(client, "fraud", [0.5])["version"] for client in (with_worker, without)] == [2, 1]
