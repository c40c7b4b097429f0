"""What each command that only asks the service does."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import calibrd
from calibrd import display
from calibrd.answers import Answer
from calibrd.cli.commands import SERVICE_COMMANDS, given_fields
from calibrd.cli.terminal import Exit, output_of, show
from calibrd.client import Client
from calibrd.display import Paragraph, Table
from calibrd.errors import BadData
from calibrd.outputs import replacing

_SETTINGS = [name for name in SERVICE_COMMANDS["settings"].fields.split() if name != "reason"]
_REFIT_FIELDS = ("model", "promote", "window", "method", "options")


def run_status(arguments: Namespace) -> None:
    with Client(arguments.url) as client:
        found = client.status(arguments.calibrator, state=arguments.state)
    rows = found if isinstance(found, list) else [found] if found else []
    show(arguments, rows, lambda rows: _listed(rows, ("name", "state", "version", "reason"), "No calibrator matches."))


def run_versions(arguments: Namespace) -> None:
    with Client(arguments.url) as client:
        versions = client.versions(arguments.calibrator)
    fields = ("version", "live", "created_at", "method", "model", "rows", "log_loss_before", "log_loss_after", "actor")
    show(arguments, versions, lambda rows: _listed(rows, fields, "There is no version."))


def run_events(arguments: Namespace) -> None:
    with Client(arguments.url) as client:
        events = client.events(arguments.calibrator, **given_fields(arguments))
    fields = ("id", "time", "name", "type", "actor", "text", "reason")
    show(arguments, events, lambda rows: _listed(rows, fields, "No event matches."))


def run_refit(arguments: Namespace) -> Exit:
    with Client(arguments.url) as client:
        job = client.refit(arguments.calibrator, wait=arguments.wait, **given_fields(arguments))
    show(arguments, job, _job)
    return Exit.UNAVAILABLE if job.state == "failed" else Exit.DONE


def run_promote(arguments: Namespace) -> None:
    with Client(arguments.url) as client:
        show(arguments, client.promote(arguments.calibrator, arguments.number, **given_fields(arguments)), _live)


def run_rollback(arguments: Namespace) -> None:
    with Client(arguments.url) as client:
        show(arguments, client.rollback(arguments.calibrator, **given_fields(arguments)), _live)


def run_schedule(arguments: Namespace) -> None:
    fields = given_fields(arguments)
    cron = fields.pop("cron_option", arguments.cron)
    if (cron and arguments.off) or (not cron and fields.keys() - {"model", "reason" if arguments.off else "model"}):
        raise BadData("usage", "Give CRON and its options to set the schedule, --off to end it, or neither to show it.")
    with Client(arguments.url) as client:
        if arguments.off:
            client.unschedule(arguments.calibrator, **fields)
            show(arguments, None, lambda _: [f"{arguments.calibrator} is no longer refitted on that schedule."])
        else:
            show(arguments, client.schedule(arguments.calibrator, cron, **fields), _schedule)


def run_settings(arguments: Namespace) -> None:
    changes = {name: None if str(value).lower() == "none" else value for name, value in given_fields(arguments).items()}
    with Client(arguments.url) as client:
        show(arguments, client.settings(arguments.calibrator, **changes), _settings)


def run_rows(arguments: Namespace) -> None:
    output, fields = output_of(arguments), given_fields(arguments)
    row_format: Any = arguments.format or (None if isinstance(output, str) else "csv")
    with Client(arguments.url) as client:
        client.rows(arguments.calibrator, output, fields.get("from"), fields.get("to"), format=row_format)


def run_export(arguments: Namespace) -> None:
    output = output_of(arguments)
    extension = Path(output).suffix.lower().removeprefix(".") if isinstance(output, str) else ""
    export_format = arguments.format or (extension if extension in ("sql", "onnx") else "json")
    with Client(arguments.url) as client:
        exported = client.export(arguments.calibrator, export_format, **given_fields(arguments))
    content = exported if isinstance(exported, bytes) else f"{exported.rstrip()}\n".encode()
    if not isinstance(output, str):
        output.write(content)
        return
    with replacing(output) as file:
        file.write(content)


def run_import(arguments: Namespace) -> None:
    calibrator = calibrd.load(sys.stdin.buffer if arguments.file == "-" else arguments.file)
    with Client(arguments.url) as client:
        version = client.push(arguments.calibrator, calibrator, **given_fields(arguments))
    show(arguments, version, lambda answer: display.fit(answer, "Imported"))


def _listed(rows: Sequence[Answer], fields: Sequence[str], if_empty: str) -> list[Paragraph]:
    """A table of the fields that any row has."""
    shown = [field for field in fields if any(row.get(field) is not None for row in rows)]
    headings = [field.replace("log_loss", "log-loss").replace("_", " ").capitalize() for field in shown]
    is_number = [any(type(row[field]) in (int, float) for row in rows) for field in shown]
    values = [[_value(row[field]) for field in shown] for row in rows]
    return [Table([headings, *values], "".join(">" if number else "<" for number in is_number)) if rows else if_empty]


def _value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    return display.number(value) if value is None or isinstance(value, float) else str(value)


def _job(job: Answer) -> list[Paragraph]:
    if job.state in ("queued", "running"):
        return [f"The refit is {job.state} as job {job.id}. `calibrd events {job.name}` will show what it decided."]
    version = f" version {job.version}" if job.version else ""
    return [f"Refit {job.outcome or job.state}{version}. {job.reason}"]


def _live(state: Answer) -> list[Paragraph]:
    hold = " Refits do not promote until a promote or a fit does." if state.held else ""
    live = f"Version {state.live_version}" if state.live_version else "No version"
    paragraphs: list[Paragraph] = [f"{live} of {state.name} is live.{hold}"]
    if state.models:
        paragraphs += _listed(state.models, ("model", "live_version", "default", "held"), "")
    return paragraphs


def _schedule(schedule: Answer) -> list[Paragraph]:
    when = f"Refits run on the schedule {schedule.cron!r}, in {schedule.timezone}. The next is at {schedule.next_run}."
    rows = [(field, str(schedule[field])) for field in _REFIT_FIELDS if schedule[field] is not None]
    return [when, Table([("", ""), *rows], "<<")]


def _settings(state: Answer) -> list[Paragraph]:
    rows = [(name, "none" if state[name] is None else str(state[name])) for name in _SETTINGS]
    return [*_live(state), Table([("Setting", "Value"), *rows], "<<")]
