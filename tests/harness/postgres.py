"""A PostgreSQL server of the tests' own, on loopback."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

from tests.harness.programs import find_program
from tests.harness.waiting import free_port, wait_for


class Postgres:
    def __init__(self):
        debian_folders = os.pathsep.join(sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True))
        self._programs = Path(find_program("initdb", debian_folders)).parent
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self._folder = tempfile.mkdtemp(prefix="calibrd-postgres-")
        if self._user:
            shutil.chown(self._folder, self._user)
        self.port = free_port()
        self._run("initdb", "-D", "data", "-U", "calibrd", "-A", "trust", "-E", "UTF8", "--no-sync")
        self.start()

    def _run(self, program, *arguments, stdin=b""):
        command = [self._programs / program, *arguments]
        return subprocess.check_output(command, cwd=self._folder, user=self._user, input=stdin)

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' -c max_connections=300"
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", options, "-w", "start")

    @property
    def pid(self):
        return int(Path(self._folder, "data", "postmaster.pid").read_text().split()[0])

    @contextmanager
    def frozen(self):
        """Its sockets stay open, and nothing answers on them."""
        leader = psutil.Process(self.pid)
        leader.suspend()
        processes = leader.children()
        try:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in (*processes, leader):
                with suppress(psutil.NoSuchProcess):
                    process.resume()

    @contextmanager
    def pooler(self):
        """The port of a PgBouncer in transaction mode, with so few sessions that clients must share them."""
        port = free_port()
        Path(self._folder, "users").write_text('"calibrd" ""')
        Path(self._folder, "pooler.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = trust\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\n"
        )

        def listens():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        command = [find_program("pgbouncer", "/usr/sbin"), "--quiet", "pooler.ini"]
        with subprocess.Popen(command, cwd=self._folder, user=self._user) as process:
            try:
                wait_for(listens)
                yield port
            finally:
                process.kill()

    def crash(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self, options=""):
        name = f"test_{uuid.uuid4().hex}"
        server = f"postgresql://calibrd@127.0.0.1:{self.port}"
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{server}/{name}"

    def dump(self, url):
        return self._run("pg_dump", "--no-owner", url)

    def restore(self, dump):
        url = self.new_database()
        self._run("psql", "--set", "ON_ERROR_STOP=1", url, stdin=dump)
        return url

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if Path(self._folder, "data", "postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)
