import pytest

from benchmarks.traffic import Traffic
from calibrd.clock import DAY, HOUR
from calibrd.server.db.engine import Database
from calibrd.server.migrate import migrate

NOW = 20_000 * DAY + 13 * HOUR + 1_234_567


@pytest.fixture(scope="session")
def database(new_database):
    opened = Database(new_database())
    migrate(opened)
    yield opened
    opened.close()


@pytest.fixture
def traffic(database, name):
    """In this process, so that tests can set the time."""
    return Traffic(database, name, NOW)
