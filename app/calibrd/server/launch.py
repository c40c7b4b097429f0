"""`calibrd serve`, `worker` and `migrate`."""

import argparse
import shutil
import signal
import sys
import uuid
from contextlib import ExitStack

import sqlalchemy as sa
import uvicorn
from alembic.util import CommandError
from pydantic import ValidationError

from calibrd.errors import Unavailable
from calibrd.server.api.access import is_loopback
from calibrd.server.db.engine import Database
from calibrd.server.demo.session import play_demo, temporary_database
from calibrd.server.jobs.supervisor import supervised_worker
from calibrd.server.jobs.worker import run_worker
from calibrd.server.migrate import migrate
from calibrd.server.processes.logs import configure_logging
from calibrd.server.services.counters import shared_folder
from calibrd.server.settings import Settings

_SHUTDOWN_SECONDS = 20


def run(arguments: argparse.Namespace) -> int:
    configure_logging()
    # An exception rather than the default sudden end, so that the worker is stopped and temporary files go.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with ExitStack() as cleanup:
        demo = arguments.command == "serve" and arguments.demo
        if demo:
            cleanup.enter_context(temporary_database())
        settings = _read_settings()
        if arguments.command == "serve":
            _check_address(arguments, settings)
        database = _open_database(settings)
        cleanup.callback(database.close)
        if demo:
            play_demo(settings, database, arguments.host, arguments.port)
        if arguments.command == "worker":
            print("calibrd worker: waiting for jobs", flush=True)
            run_worker(settings, database, str(uuid.uuid4()))
        if arguments.command == "serve":
            if not arguments.no_jobs:
                cleanup.enter_context(supervised_worker(database))
            cleanup.callback(shutil.rmtree, shared_folder(), ignore_errors=True)
            _serve(arguments)
    return 0


def _read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as invalid:
        error = invalid.errors()[0]
        sys.exit(f"calibrd: CALIBRD_{str(error['loc'][0]).upper()}: {error['msg'].removeprefix('Value error, ')}")


def _check_address(arguments: argparse.Namespace, settings: Settings) -> None:
    if settings.auth == "on" and not settings.api_keys and not is_loopback(arguments.host):
        sys.exit(
            f"calibrd: refusing to serve on {arguments.host} without keys. Set CALIBRD_API_KEYS=admin:KEY, or "
            "CALIBRD_AUTH=off if something in front of the service authenticates."
        )
    if arguments.port > 65535:
        sys.exit(f"calibrd: there is no port {arguments.port}; the highest is 65535.")


def _open_database(settings: Settings) -> Database:
    try:
        database = Database(settings.database_url)
        migrate(database)
    except CommandError as error:
        sys.exit(f"calibrd: the database was migrated by a later release; upgrade this one. ({error})")
    except (sa.exc.SQLAlchemyError, Unavailable, OSError) as error:
        sys.exit(f"calibrd: cannot use the database that CALIBRD_DATABASE_URL names: {getattr(error, 'orig', error)}")
    return database


def _serve(arguments: argparse.Namespace) -> None:
    uvicorn.run(
        "calibrd.server:app",
        host=arguments.host,
        port=arguments.port,
        workers=arguments.workers,
        lifespan="on",
        http="calibrd.server.api.protocol:DirectProtocol",
        ws="none",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=75,  # longer than a load balancer's, so that it is the one to close
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=30,
    )
