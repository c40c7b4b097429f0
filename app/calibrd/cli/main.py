"""The `calibrd` command. Each subcommand imports what it needs when it runs, so that `--help` is quick."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from pkgutil import resolve_name

from calibrd import __version__
from calibrd.cli.commands import add_commands

_SERVER_COMMANDS = ("serve", "worker", "migrate")


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="calibrd", description="Turns classifier scores into probabilities, and keeps them true in production."
    )
    parser.add_argument("--version", action="version", version=f"calibrd {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    serve = commands.add_parser("serve", help="migrate, then run the API and one job worker")
    serve.add_argument("--host", default="127.0.0.1", help="anything but loopback needs keys (default: %(default)s)")
    serve.add_argument("--port", type=_positive, default=8000, help="default: %(default)s")
    serve.add_argument("--workers", type=_positive, default=1, help="API processes (default: %(default)s)")
    serve.add_argument("--no-jobs", action="store_true", help="leave refits to `calibrd worker`")
    serve.add_argument(
        "--demo", action="store_true", help="serve a month of simulated traffic from a temporary database"
    )
    commands.add_parser("worker", help="run a job worker alone")
    commands.add_parser("migrate", help="bring the database up to date")
    add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if arguments.command not in _SERVER_COMMANDS:
        atexit.register(gc.freeze)  # collecting the libraries' objects on the way out would take a tenth of the time
        return int(resolve_name("calibrd.cli.terminal:run_reporting")(resolve_name(arguments.action), arguments))
    if sys.platform == "win32":
        sys.exit(
            f"calibrd: `{arguments.command}` needs Linux or macOS. On Windows, run it in WSL or in a container. "
            "The library, the client and the other commands work here."
        )
    return int(resolve_name("calibrd.server.launch:run")(arguments))
