"""The demo's temporary database, and what the terminal is told."""

import os
import shlex
import shutil
import signal
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from threadpoolctl import threadpool_limits

from calibrd.clock import now_ms
from calibrd.server.db.engine import Database
from calibrd.server.services.context import Context
from calibrd.server.settings import Settings
from calibrd.server.store.version_cache import VersionCache

_HANGING_INDENT = " " * len("  day 30  ")


@contextmanager
def temporary_database() -> Iterator[None]:
    """Through the environment, so that every process that the server starts uses it too."""
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        # Closing the terminal is a usual way to end a demo, and by default it would leave the files behind.
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    with tempfile.TemporaryDirectory(prefix="calibrd-demo-") as folder:
        # Settings take a variable in any letter case.
        for name in [name for name in os.environ if name.upper() == "CALIBRD_DATABASE_URL"]:
            del os.environ[name]
        url = sa.URL.create("sqlite", database=str(Path(folder, "demo.db")))
        os.environ["CALIBRD_DATABASE_URL"] = url.render_as_string()
        yield


def play_demo(settings: Settings, database: Database, host: str, port: int) -> None:
    _tell("Training small classifiers, and playing a month of simulated traffic through calibrd.")
    print()
    # The user's limits are for the user's requests.
    context = Context(Settings.model_construct(), database, VersionCache(database))
    try:
        with threadpool_limits(1):
            from calibrd.server.demo.month import FRAUD, RETURNS, play_month  # only the demo may wait for scikit-learn

            play_month(context, now_ms(), _tell)
    except KeyboardInterrupt:
        sys.exit("calibrd: the demo was interrupted.")
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    key = ", with an admin's key in CALIBRD_KEY" if settings.api_keys else ""
    print(
        f"\nOpen {address}/ to see them all, or {address}/?name={RETURNS} for the story above."
        f"\nMend {FRAUD} yourself{key}: calibrd refit {FRAUD} --wait --url {shlex.quote(address)}"
        "\nThe data is temporary: everything on this server is deleted when it stops. Ctrl+C stops it.\n",
        flush=True,
    )


def _tell(line: str) -> None:
    print(
        textwrap.fill(line, shutil.get_terminal_size((120, 24)).columns, subsequent_indent=_HANGING_INDENT), flush=True
    )
