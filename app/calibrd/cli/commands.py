"""The commands that use a service or read a file: what each takes. Nothing heavy is imported until one runs."""

import argparse
import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from calibrd.formats.media import FILE_FORMATS


class Command(NamedTuple):
    summary: str
    arguments: str  # its own, by their names in `_ARGUMENTS`
    fields: str = ""  # options that are passed on to the route, by their names in `_FIELDS`
    columns: str = ""  # if it reads a file, the columns whose headers can be named
    own: Mapping[str, dict[str, Any]] = {}  # what this command says differently of an argument or a field
    module: str | None = None  # where its action is, if not with those of its family


def _value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def _pair(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"it takes KEY=VALUE, not {text!r}")
    return key.strip(), _value(value)


def _object(text: str) -> dict[str, Any]:
    value = _value(text)
    if isinstance(value, dict):
        return value
    if "=" not in text or text.lstrip().startswith("{"):
        raise argparse.ArgumentTypeError("""it takes a JSON object such as '{"key": 1}', or KEY=VALUE,KEY=VALUE""")
    return dict(map(_pair, text.split(",")))


def _shares(text: str) -> Any:
    """One rate, a share for each class in order, or CLASS=SHARE for each."""
    value = _value(text)
    if not isinstance(value, str):
        return value
    return _object(text) if "=" in text else [_value(share) for share in text.split(",")]


_FILE_HELP = "a table or a JSON batch, compressed or not; - is standard input"
_ARGUMENTS: dict[str, dict[str, Any]] = {
    "calibrator": {"metavar": "NAME", "help": "the calibrator"},
    "file": {"metavar": "FILE", "help": _FILE_HELP},
    "number": {"metavar": "VERSION", "type": int, "help": "the version's number"},
    "numbers": {"metavar": "VERSION", "type": int, "nargs": 2, "help": "the versions to go from and to"},
    "cron": {
        "metavar": "CRON",
        "nargs": "?",
        "help": "five fields, such as '30 4 * * *'; without it, show the schedule",
    },
    "--option": {"action": "append", "type": _pair, "metavar": "KEY=VALUE", "help": "one of the method's options"},
    "--output": {"metavar": "PATH", "help": "default: standard output"},
    "--labels": {"action": "store_true", "help": "send ids and labels only, even if there are scores"},
    "--idempotency-key": {"metavar": "KEY", "help": "default: a hash of the file and the options"},
    "--wait": {"action": "store_true", "help": "wait for the job, and say what it decided"},
    "--off": {"action": "store_true", "help": "end the schedule"},
    "--format": {"choices": tuple(FILE_FORMATS), "help": "default: by the file's first bytes or its extension, or csv"},
    "--encoding": {"help": "of a text file that is not Unicode, such as cp1252"},
}
_FIELDS: dict[str, dict[str, Any]] = {
    "name": {"help": "have the service calibrate the scores with this calibrator first"},
    "version": {"type": int, "help": "default: the live one"},
    "model": {"help": "the upstream model that gave the scores"},
    "reason": {"metavar": "TEXT", "help": "why; it is kept with the event"},
    "method": {"help": "one that GET /methods lists (default: auto)"},
    "options": {"type": _object, "metavar": "JSON", "help": "the method's options, as an object"},
    "promote": {
        "choices": ("always", "never", "if_better", "model"),
        "help": "whether it goes live; `model` is for its own model alone (default: unless held, or it ranks nothing)",
    },
    "decision": {"type": _object, "metavar": "RULE", "help": "such as precision=0.95, top_share=0.01 or coverage=0.9"},
    "prevalence": {"type": _shares, "metavar": "RATE", "help": "in production: the event rate, or shares as a,b,c"},
    "fitted_prevalence": {"type": _shares, "metavar": "RATE", "help": "of the fit's rows, if release 0.1.0 made it"},
    "odds_ratio": {"type": float, "metavar": "FACTOR", "help": "multiply the odds by this"},
    "threshold": {"type": float, "help": "act on probabilities of at least this (default: the version's)"},
    "log": {"action": "store_const", "const": True, "help": "store rows with ids, for late labels"},
    "bins": {"type": int, "help": "default: 10"},
    "strategy": {"help": "quantile (default), uniform, scott, freedman_diaconis, sturges or sqrt"},
    "score_type": {
        "choices": ("probability", "logit", "margin", "log_probability", "percent"),
        "help": "default: inferred",
    },
    "positive_label": {"metavar": "LABEL", "help": "needed unless the labels are 0/1, false/true, no/yes or -1/1"},
    "classes": {"action": "append", "help": "names in column order: a,b,c, or repeated"},
    "weight_type": {"choices": ("sampling", "count"), "help": "default: sampling"},
    "start": {"required": True, "metavar": "TIME", "help": "fit on the rows before this time, and serve the rest"},
    "from": {"metavar": "TIME", "help": "the first stored rows to take, by ISO 8601 or epoch milliseconds"},
    "to": {"metavar": "TIME", "help": "where they end"},
    "column": {"help": "the column that the SQL reads (default: score)"},
    "state": {"help": "only calibrators in this state, such as miscalibrated"},
    "after": {"type": int, "metavar": "ID", "help": "only events after this one"},
    "type": {"action": "append", "help": "only this type, such as promotion or alarm_on; it may be repeated"},
    "window": {"metavar": "DURATION", "help": "how far back to take stored rows, such as P30D"},
    "timezone": {"metavar": "ZONE", "help": "of the schedule (default: UTC)"},
    "cron": {"metavar": "CRON", "dest": "cron_option", "help": "the same as CRON"},
    "from_version": {"type": int, "metavar": "VERSION", "help": "refuse unless this is still the live version"},
    "label_delay": {"metavar": "DURATION", "help": "how long labels take to come, such as P3D or PT12H"},
    "missing_label": {"choices": ("ignore", "negative"), "help": "what no label after the delay means"},
    "min_coverage": {"type": float, "metavar": "SHARE", "help": "of mature predictions, that must have a label"},
    "retention": {"metavar": "DURATION", "help": "delete older rows; `none` keeps them"},
    "alarm_tolerance": {"type": float, "metavar": "LOG_ODDS", "help": "the error that the alarm lets pass"},
    "seasonal": {"metavar": "ZONE", "help": "learn hours and weekdays in this time zone; `none` ends that"},
}
_COLUMNS = {
    "score": "repeat it for each class",
    "probability": "repeat it for each class",
    "label": "default: label",
    "weight": "default: weight, if there is one; `none` if there is not",
    "group": "repeat it for each attribute",
    "cluster": "rows with one value, such as a user's, are not independent",
    "id": "default: id, if there is one",
    "timestamp": "default: timestamp, if there is one; `none` if there is not",
    "excluded": "true where the outcome will never be known",
}
_OPTIONAL = {"nargs": "?"}
_PROMOTE_WITHOUT_ROWS = {"choices": ("always", "never", "model")}
_REFIT: dict[str, dict[str, Any]] = {
    "method": {"help": "another method, to fit afresh (default: follow the drift from the live version)"},
    "promote": {"choices": ("if_better", "always", "never"), "help": "default: if_better"},
    "model": {"help": "only this upstream model's live version"},
}
_REFIT_FIELDS = "window method options promote model reason"
_LABEL_FIELDS = "positive_label classes model"

FILE_COMMANDS = {
    "fit": Command(
        "fit a new version of a calibrator to a file of scores and labels",
        "calibrator file --option",
        f"method options promote score_type weight_type decision prevalence reason {_LABEL_FIELDS}",
        "score label weight group cluster timestamp",
    ),
    "calibrate": Command(
        "turn a file of scores into probabilities, as CSV",
        "calibrator file --output",
        "version log model",
        "score weight group cluster id timestamp excluded",
    ),
    "evaluate": Command(
        "report how well calibrated a file is; without --name this needs no service",
        "file",
        f"name version bins strategy threshold score_type weight_type {_LABEL_FIELDS}",
        "score probability label weight group cluster timestamp",
    ),
    "observe": Command(
        "store labelled scores, or late labels for logged ids",
        "calibrator file --labels --idempotency-key",
        f"version {_LABEL_FIELDS}",
        "score probability label weight group cluster id timestamp excluded",
    ),
    "backtest": Command(
        "replay the loop on past rows, and show what it would have gained; this needs no service",
        "file --output --option",
        "start cron timezone method options window promote label_delay missing_label min_coverage seasonal decision "
        "score_type positive_label classes",
        "score label timestamp weight group cluster excluded",
        {
            "--output": {"help": "write each served row's probability and version, as CSV or .parquet"},
            "cron": {"dest": "cron", "help": "when refits run (default: '0 0 * * *', each midnight)"},
            "method": {"help": "of the first fit (default: auto)"},
            "promote": _REFIT["promote"],
            "window": {"help": "how far back a refit looks (default: P120D)"},
        },
        module="backtest",
    ),
    "compare": Command(
        "show what going from one version to another would change",
        "calibrator numbers file",
        "threshold from to window",
        "score weight group timestamp",
        {"file": _OPTIONAL | {"help": "scores to compare on (default: the stored rows)"}},
    ),
    "adjust": Command(
        "make a version for a new prevalence, stated or estimated from unlabelled scores",
        "calibrator file",
        "prevalence odds_ratio fitted_prevalence from to window model promote reason",
        "score weight group timestamp",
        {"file": _OPTIONAL | {"help": "unlabelled scores to estimate it from"}, "promote": _PROMOTE_WITHOUT_ROWS},
    ),
}
SERVICE_COMMANDS = {
    "status": Command("show each calibrator's state", "calibrator", "state", own={"calibrator": _OPTIONAL}),
    "versions": Command("list a calibrator's versions", "calibrator"),
    "events": Command(
        "list what happened, and who did it", "calibrator", "after type from to", own={"calibrator": _OPTIONAL}
    ),
    "refit": Command("refit on the stored rows", "calibrator --wait --option", _REFIT_FIELDS, own=_REFIT),
    "promote": Command(
        "make a version live",
        "calibrator number",
        "promote reason",
        own={"promote": {"choices": ("always", "model"), "help": "`model`: for its own upstream model alone"}},
    ),
    "rollback": Command(
        "go back to the version that was live before",
        "calibrator",
        "from_version model reason",
        own={"model": _REFIT["model"]},
    ),
    "schedule": Command(
        "show, set or end a calibrator's schedule of refits",
        "calibrator cron --off --option",
        f"cron timezone {_REFIT_FIELDS}",
        own=_REFIT,
    ),
    "settings": Command(
        "show or change a calibrator's settings",
        "calibrator",
        "label_delay missing_label min_coverage retention alarm_tolerance seasonal reason",
    ),
    "rows": Command(
        "save a calibrator's stored rows",
        "calibrator --output --format",
        "from to",
        own={"--format": {"choices": ("parquet", "csv", "arrow"), "help": "default: by the output's extension"}},
    ),
    "export": Command(
        "save a version as JSON, SQL or ONNX",
        "calibrator --output --format",
        "version model column",
        own={"--format": {"choices": ("json", "sql", "onnx"), "help": "default: by the output's extension, or json"}},
    ),
    "import": Command(
        "make an export, or a saved calibrator, a new version",
        "calibrator file",
        "promote reason",
        own={
            "file": {"help": "from `calibrd export` or `Calibrator.save`; - is standard input"},
            "promote": _PROMOTE_WITHOUT_ROWS,
        },
    ),
}


def add_commands(subparsers: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    for module, commands in (("file_actions", FILE_COMMANDS), ("service_actions", SERVICE_COMMANDS)):
        for name, command in commands.items():
            parser = subparsers.add_parser(
                name,
                help=command.summary,
                description=f"{command.summary[0].upper()}{command.summary[1:]}.",
            )
            parser.set_defaults(action=f"calibrd.cli.{command.module or module}:run_{name}")
            _add_arguments(parser, command)
            if name != "backtest":
                parser.add_argument("--url", help="default: CALIBRD_URL, or http://127.0.0.1:8000")
                parser.epilog = "The key, if the service needs one, is read from CALIBRD_KEY."


def given_fields(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given, as the route's fields."""
    fields = {name: value for name in arguments.fields if (value := getattr(arguments, name)) is not None}
    if pairs := getattr(arguments, "option", None):
        fields["options"] = fields.get("options", {}) | dict(pairs)
    if len(fields.get("classes", ())) == 1:  # the route splits a list that is written as one
        (fields["classes"],) = fields["classes"]
    return fields


def _add_arguments(parser: argparse.ArgumentParser, command: Command) -> None:
    for name in command.arguments.split() + (["--format", "--encoding"] if command.columns else []):
        flags = ("-o", name) if name == "--output" else (name,)
        parser.add_argument(*flags, **_ARGUMENTS[name] | command.own.get(name, {}))
    fields = [
        parser.add_argument(f"--{name.replace('_', '-')}", **_FIELDS[name] | command.own.get(name, {})).dest
        for name in command.fields.split()
    ]
    headers = parser.add_argument_group("columns")
    fields += [
        headers.add_argument(f"--{column}-column", action="append", metavar="HEADER", help=_COLUMNS[column]).dest
        for column in command.columns.split()
    ]
    parser.add_argument("--json", action="store_true", help="print the answer as JSON")
    parser.set_defaults(fields=fields)
