"""PostgreSQL connections that never wait for ever, directly or through a pooler in transaction mode."""

import select
from collections.abc import Generator, Iterable
from typing import Any

import psycopg
import sqlalchemy as sa
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.waiting import WAIT_R, WAIT_RW, Ready, Wait

ANSWER_SECONDS = 7.5  # a server that works ends a statement by itself before this, so silence means that it does not
CONNECTION_DEFAULTS = {"connect_timeout": "3", "keepalives_idle": "5", "client_encoding": "UTF8"}

_SETTINGS = {
    "lock_timeout": "4s",
    "statement_timeout": "6s",
    # Otherwise a frozen replica would hold a calibrator's lock, and stall the others, for ever.
    "idle_in_transaction_session_timeout": "120s",
    # Statistics lag behind a growing table. The planner then reads all of it to find one row that the index gives.
    "enable_bitmapscan": "off",
    "enable_seqscan": "off",
    "jit": "off",
}


_SET = ("SELECT " + ", ".join(f"set_config('{name}', '{value}', $1)" for name, value in _SETTINGS.items())).encode()
_TEXT, _BINARY = Format.TEXT, Format.BINARY
_FAILED, _SYNCED = ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_SYNC
_BEGIN_WRITE, _BEGIN_READ = b"BEGIN ISOLATION LEVEL READ COMMITTED", b"BEGIN ISOLATION LEVEL REPEATABLE READ"


class Connection(psycopg.Connection[Any]):
    """Sends statements in libpq's pipeline, so that those whose answers nobody needs cost no round trip.

    psycopg's cursors can do that too, but for a small write they take longer than the server does.
    """

    answer_seconds: float | None = ANSWER_SECONDS
    is_pooled = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._names: dict[bytes, bytes] = {}  # of the statements that this session has prepared
        self._loader = Transformer(self)

    def send(self, statement: bytes, values: Iterable[object] = ()) -> None:
        """Queues a statement with `$1` parameters. It runs, and may fail, at the next `receive`."""
        name, pgconn = self._names.get(statement) or self._prepare(statement), self.pgconn
        sent, formats = [], []
        for value in values:
            formats.append(_BINARY if isinstance(value, bytes) else _TEXT)
            sent.append(value if value is None or isinstance(value, bytes) else str(value).encode())
        pgconn.enter_pipeline_mode()
        if name is None:
            pgconn.send_query_params(statement, sent, None, formats, _BINARY)
        else:
            pgconn.send_query_prepared(name, sent, formats, _BINARY)

    def receive(self) -> list[PGresult]:
        """Runs what is queued, and gives each statement's result."""
        results: list[PGresult] = self.wait(self._exchange()) if self.pgconn.pipeline_status else []
        for result in results:
            if result.status == _FAILED:
                raise psycopg.errors.error_from_result(result)
        return results

    def fetch(self, statement: bytes, values: Iterable[object]) -> list[tuple[Any, ...]]:
        self.send(statement, values)
        result = self.receive()[-1]
        self._loader.set_pgresult(result)
        rows = self._loader.load_rows(0, result.ntuples, tuple)
        result.clear()  # or the loader would keep a large one in memory
        return rows

    def count(self, statement: bytes, values: Iterable[object]) -> int:
        self.send(statement, values)
        return self.receive()[-1].command_tuples or 0

    def begin(self, *, writes: bool) -> None:
        self.send(_BEGIN_WRITE if writes else _BEGIN_READ)
        if self.is_pooled:
            self.send(_SET, [True])

    def commit(self) -> None:
        if self.pgconn.transaction_status:
            self.send(b"COMMIT")
            self.receive()

    def rollback(self) -> None:
        """psycopg's own would also drop every prepared statement."""
        if self.pgconn.pipeline_status:
            self.wait(self._exchange())
        if self.pgconn.transaction_status:
            self.pgconn.enter_pipeline_mode()
            self.pgconn.send_query_params(b"ROLLBACK", None)
            self.receive()

    def stop_preparing(self) -> None:
        self.prepare_threshold = None
        self._names.clear()

    def _prepare(self, statement: bytes) -> bytes | None:
        if self.prepare_threshold is None:
            return None
        name = b"calibrd_%d" % len(self._names)
        self.receive()  # an earlier statement that failed would take this one with it
        self.pgconn.enter_pipeline_mode()
        self.pgconn.send_prepare(name, statement)
        self.receive()
        self._names[statement] = name
        return name

    def _exchange(self) -> Generator[Wait, Ready | int, list[PGresult]]:
        results: list[PGresult] = []
        pgconn = self.pgconn
        pgconn.pipeline_sync()
        while True:
            while pgconn.is_busy():
                if (yield WAIT_RW if pgconn.flush() else WAIT_R):
                    pgconn.consume_input()
            if (result := pgconn.get_result()) is None:  # between two statements, or for ever once libpq has given up
                if pgconn.status == ConnStatus.BAD:
                    raise psycopg.OperationalError("the connection was lost")
                continue
            if result.status == _SYNCED:
                pgconn.exit_pipeline_mode()
                return results
            results.append(result)

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        """A frozen server still acknowledges packets, so only the client can tell that no answer is coming."""
        try:
            return super().wait(gen, interval, self.answer_seconds if timeout is None else timeout)
        except psycopg.errors._WaitTimeout:
            self.pgconn.finish()
            raise psycopg.OperationalError(f"the server did not answer within {self.answer_seconds} s") from None


def connect(_dialect: object, _record: object, arguments: list[Any], options: dict[str, Any]) -> Connection:
    connection = Connection.connect(*arguments, **{**options, "autocommit": True})
    # A pooler announces a process number of its own making. Behind one, each transaction may meet another session.
    connection.is_pooled = connection.execute("SELECT pg_backend_pid()").fetchone() != (connection.info.backend_pid,)
    if connection.is_pooled:
        connection.stop_preparing()
    else:
        connection.send(_SET, [False])
        connection.receive()
    connection.autocommit = False
    return connection


def was_ended(connection: Connection) -> bool:
    """An idle connection has something to read only if the server has ended it. A ping would cost a round trip."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    return bool(poller.poll(0))


def before_cursor_execute(connection: sa.Connection, cursor: Any, *_: object) -> None:
    cursor.connection.receive()
    # As text, PostgreSQL sends bytes in hexadecimal: twice the size, and slow to decode.
    if not connection.get_execution_options().get("text_results"):
        cursor.format = _BINARY
