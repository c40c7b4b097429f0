"""Turns the ticks of schedules into jobs. Every worker does so, by the database's clock and never by its own."""

from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.store.schedules import any_tick_due, bring_forward, queue_due_ticks, timings_set_too_late


def queue_ticks(database: Database) -> None:
    with database.read() as connection:  # so that an idle worker takes no turn at writing
        more = any_tick_due(connection, database_time(connection))
    while more:
        with database.write() as connection:
            more = queue_due_ticks(connection, database_time(connection)) > 0


def recover_schedules(database: Database) -> None:
    """A schedule that was moved on while the clock ran ahead would otherwise wait until that time really came."""
    with database.read() as connection:
        timings = timings_set_too_late(connection, database_time(connection))
    for cron, timezone in timings:
        with database.write() as connection:
            bring_forward(connection, cron, timezone, database_time(connection))
