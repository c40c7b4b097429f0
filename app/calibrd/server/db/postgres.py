"""PostgreSQL connections that never wait for ever, directly or through a pooler in transaction mode."""

import select
from typing import Any

import psycopg
import sqlalchemy as sa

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


def _set(scope: str) -> str:
    return "; ".join(f"SET {scope} {name} = '{value}'" for name, value in _SETTINGS.items())


class Connection(psycopg.Connection[Any]):
    """A frozen server still acknowledges packets, so only the client can tell that no answer is coming."""

    answer_seconds: float | None = ANSWER_SECONDS
    is_pooled = False

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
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
        connection.prepare_threshold = None
    else:
        connection.execute(_set("SESSION"))
    connection.autocommit = False
    return connection


def was_ended(connection: Connection) -> bool:
    """An idle connection has something to read only if the server has ended it. A ping would cost a round trip."""
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLIN)
    return bool(poller.poll(0))


def begin(connection: Connection, *, writes: bool) -> None:
    level = psycopg.IsolationLevel.READ_COMMITTED if writes else psycopg.IsolationLevel.REPEATABLE_READ
    if connection.isolation_level != level:
        connection.isolation_level = level
    if connection.is_pooled:
        connection.execute(_set("LOCAL"))


def use_binary_results(connection: sa.Connection, cursor: Any, *_: object) -> None:
    # As text, PostgreSQL sends bytes in hexadecimal: twice the size, and slow to decode.
    if not connection.get_execution_options().get("text_results"):
        cursor.format = psycopg.pq.Format.BINARY
