"""The arguments of the commands that send a file to the service. Nothing heavy is imported until one runs."""

import argparse
import os
from importlib import import_module
from typing import Any

from calibrd.formats.media import FILE_FORMATS

# Options that go into the query string as they are, by the commands that take them.
_PASSED_ON: dict[str, tuple[str, dict[str, Any]]] = {
    "method": ("fit", {"help": "one that GET /methods lists (default: auto)"}),
    "promote": ("fit", {"choices": ("always", "never"), "help": "whether it goes live (default: always)"}),
    "name": ("evaluate", {"help": "calibrate the scores with this calibrator first"}),
    "version": ("calibrate evaluate observe", {"type": int, "help": "default: the live one"}),
    "log": ("calibrate", {"action": "store_true", "default": None, "help": "store rows with ids, for late labels"}),
    "bins": ("evaluate", {"type": int, "help": "default: 10"}),
    "strategy": ("evaluate", {"help": "quantile (default), uniform, scott, freedman_diaconis, sturges or sqrt"}),
    "score_type": ("fit", {"choices": ("probability", "logit", "margin"), "help": "default: inferred"}),
    "positive_label": ("fit evaluate observe", {"metavar": "LABEL", "help": "needed unless 0/1, false/true or -1/1"}),
    "classes": ("fit evaluate observe", {"action": "append", "help": "names in column order: a,b,c, or repeated"}),
    "weight_type": ("fit evaluate", {"choices": ("sampling", "count"), "help": "default: sampling"}),
    "model": ("fit calibrate evaluate observe", {"help": "the upstream model that gave the scores"}),
}
_COLUMNS = {
    "score": ("fit calibrate evaluate observe", "repeat it for each class"),
    "probability": ("evaluate", "repeat it for each class"),
    "label": ("fit evaluate observe", "default: label"),
    "weight": ("fit calibrate evaluate observe", "default: weight, if there is one"),
    "group": ("fit calibrate evaluate observe", "repeat it for each attribute"),
    "id": ("calibrate observe", "default: id, if there is one"),
    "timestamp": ("calibrate observe", "default: timestamp, if there is one"),
}
_SUMMARIES = {
    "fit": "fit a new version of a calibrator to a file of scores and labels",
    "calibrate": "turn a file of scores into probabilities, as CSV",
    "evaluate": "report how well calibrated a file of probabilities or scores is",
    "observe": "store labelled scores, or late labels for logged ids",
}
QUERY_OPTIONS = (*_PASSED_ON, *(f"{column}_column" for column in _COLUMNS))


def add_client_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    for command, summary in _SUMMARIES.items():
        parser = subparsers.add_parser(command, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        parser.set_defaults(run=_run, action=command)
        if command != "evaluate":
            parser.add_argument("calibrator", metavar="NAME", help="the calibrator")
        parser.add_argument("file", metavar="FILE", help="a table or a JSON batch, gzipped or not; - is standard input")
        for option, (commands, settings) in _PASSED_ON.items():
            if command in commands:
                parser.add_argument(f"--{option.replace('_', '-')}", **settings)
        _add_own_options(parser, command)
        columns = parser.add_argument_group("columns")
        for column, (commands, advice) in _COLUMNS.items():
            if command in commands:
                columns.add_argument(f"--{column}-column", action="append", metavar="HEADER", help=advice)
        parser.add_argument("--format", choices=tuple(FILE_FORMATS), help="default: by the file's extension, or csv")
        parser.add_argument("--encoding", help="of a text file that is not Unicode, such as cp1252")
        url = os.environ.get("CALIBRD_URL", "http://127.0.0.1:8000")
        parser.add_argument("--url", default=url, help="default: CALIBRD_URL, or http://127.0.0.1:8000")
        parser.add_argument("--json", action="store_true", help="print the service's answer as it is")
        parser.epilog = "The key, if the service needs one, is read from CALIBRD_KEY."


def _add_own_options(parser: argparse.ArgumentParser, command: str) -> None:
    if command == "fit":
        parser.add_argument("--options", metavar="JSON", help="the method's options, as an object")
        parser.add_argument("--option", action="append", default=[], metavar="KEY=VALUE", help="one of them")
    elif command == "calibrate":
        parser.add_argument("-o", "--output", metavar="PATH", help="default: standard output")
    elif command == "observe":
        parser.add_argument("--labels", action="store_true", help="send ids and labels only, even if there are scores")
        parser.add_argument("--idempotency-key", metavar="KEY", help="default: a hash of the file and the options")


def _run(arguments: argparse.Namespace) -> int:
    return int(import_module("calibrd.cli.actions").run(arguments))
