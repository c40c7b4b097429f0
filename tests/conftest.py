import uuid
from contextlib import ExitStack

import pytest

from tests.harness.postgres import Postgres
from tests.harness.server import Server


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_database(request, tmp_path_factory):
    """A function that gives the URL of an empty database. Whatever uses it runs on both kinds."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/calibrd.db"


@pytest.fixture(scope="session")
def server(new_database):
    """`calibrd serve` without keys, shared between tests."""
    with Server(new_database()) as running:
        yield running


@pytest.fixture
def client(server):
    return server.client


@pytest.fixture(scope="session")
def sqlite_server(tmp_path_factory):
    """For tests in which the database plays no part, so that they run once."""
    with Server(f"sqlite:///{tmp_path_factory.mktemp('sqlite')}/calibrd.db", "--no-jobs") as running:
        yield running


@pytest.fixture
def sqlite_client(sqlite_server):
    return sqlite_server.client


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/calibrd.db"


@pytest.fixture
def running():
    """`running(Server(...))` ends the process with the test."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def name():
    return f"test-{uuid.uuid4().hex[:12]}"
