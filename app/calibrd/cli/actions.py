"""What each client command does."""

import codecs
import hashlib
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import quote

from calibrd.cli import display
from calibrd.cli.commands import QUERY_OPTIONS
from calibrd.cli.service import Body, Exit, Failure, call, open_body, read_answer
from calibrd.formats.media import CSV, JSON

Query = dict[str, Any]

_LABEL_OPTIONS = (
    "id_column",
    "label_column",
    "weight_column",
    "timestamp_column",
    "positive_label",
    "classes",
    "model",
)


def run(arguments: Namespace) -> int:
    query = {option: value for option in QUERY_OPTIONS if (value := getattr(arguments, option, None)) is not None}
    try:
        with open_body(arguments.file, arguments.format, arguments.encoding) as body:
            _ACTIONS[arguments.action](arguments, query, body)
        sys.stdout.flush()
    except Failure as failure:
        if arguments.json and failure.problem:
            print(json.dumps(failure.problem))
        # The service speaks of query parameters, which are options here.
        _say(re.sub(r"`(\w+_column|positive_label|score_type|classes)`", _as_option, str(failure)))
        return failure.exit_code
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        _say(f"{error.filename or 'The file'}: {error.strerror}.")
        return Exit.USAGE
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return 0


def _fit(arguments: Namespace, query: Query, body: Body) -> None:
    if options := _method_options(arguments):
        query["options"] = json.dumps(options)
    version = _ask(arguments, _route(arguments, "fit"), query, body)
    if not arguments.json:
        with suppress(Failure):  # the fit has succeeded, whether or not its curve can be fetched
            version = _ask(arguments, _route(arguments, f"versions/{version['version']}"), {}, None)
    _print(arguments, version, display.fit)


def _evaluate(arguments: Namespace, query: Query, body: Body) -> None:
    _print(arguments, _ask(arguments, "/evaluate", query, body), display.report)


def _calibrate(arguments: Namespace, query: Query, body: Body) -> None:
    path = None if arguments.output == "-" else arguments.output
    if path and os.path.exists(path) and os.path.samestat(os.stat(path), os.fstat(body.file.fileno())):
        raise Failure(Exit.USAGE, "--output is the input file, whose scores would be lost. Choose another path.")
    query["name"] = arguments.calibrator
    with call(arguments.url, "/calibrate", query, body, {"accept": JSON if arguments.json else CSV}) as response:
        if path:
            with open(path, "wb") as file:
                file.writelines(response.iter_bytes())
        elif sys.stdout.isatty():
            for text in codecs.iterdecode(response.iter_bytes(), "utf-8", "replace"):
                sys.stdout.write("\n".join(map(display.printable, text.split("\n"))))
        else:
            sys.stdout.buffer.writelines(response.iter_bytes())


def _observe(arguments: Namespace, query: Query, body: Body) -> None:
    """A file with no scores holds late labels. Sending either kind again changes nothing."""
    no_scores = None
    if not arguments.labels:
        key = arguments.idempotency_key or _fingerprint(query, body)
        try:
            stored = _ask(arguments, _route(arguments, "observations"), query, body, {"idempotency-key": key})
        except Failure as failure:
            if not _lacks(failure, "scores") or not query.keys() <= set(_LABEL_OPTIONS):
                raise
            no_scores = failure
        else:
            _print(arguments, stored, display.observations)
            return
    try:
        counts = _ask(arguments, _route(arguments, "labels"), query, body)
    except Failure as failure:
        if no_scores and _lacks(failure, "ids"):
            advice = "If the file holds late labels, name its ids with `id_column`."
            raise Failure(no_scores.exit_code, f"{no_scores} {advice}", no_scores.problem) from None
        raise
    if no_scores:
        _say("The file has no `score` column, so it was taken as late labels.")
    _print(arguments, counts, display.labels)


def _ask(
    arguments: Namespace, route: str, query: Query, body: Body | None, headers: dict[str, str] | None = None
) -> dict[str, Any]:
    with call(arguments.url, route, query, body, headers or {}) as response:
        return read_answer(response)


def _route(arguments: Namespace, action: str) -> str:
    return f"/calibrators/{quote(arguments.calibrator, safe='', errors='replace')}/{action}"


def _method_options(arguments: Namespace) -> dict[str, Any]:
    try:
        options: dict[str, Any] = {**json.loads(arguments.options or "{}")}
    except (ValueError, TypeError):
        raise Failure(Exit.USAGE, """--options takes a JSON object, such as '{"monotone": false}'.""") from None
    for pair in arguments.option:
        key, equals, text = pair.partition("=")
        if not equals:
            raise Failure(Exit.USAGE, f"--option takes KEY=VALUE, not {pair!r}.")
        try:
            options[key] = json.loads(text)
        except ValueError:
            options[key] = text
    return options


def _fingerprint(query: Query, body: Body) -> str:
    digest = hashlib.sha256(json.dumps([query, body.headers]).encode())
    body.file.seek(0)
    while piece := body.file.read(2**20):
        digest.update(piece)
    return digest.hexdigest()


def _lacks(failure: Failure, column: str) -> bool:
    problem = failure.problem
    return problem.get("code") in ("missing_column", "missing_field") and problem.get("field") == column


def _print(arguments: Namespace, answer: dict[str, Any], lines: Callable[[dict[str, Any]], list[str]]) -> None:
    text = json.dumps(answer) if arguments.json else "\n".join(map(display.printable, lines(answer)))
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))


def _say(message: str) -> None:
    print(f"calibrd: {display.printable(message)}", file=sys.stderr)


def _as_option(parameter: re.Match[str]) -> str:
    return f"--{parameter[1].replace('_', '-')}"


_ACTIONS = {"fit": _fit, "calibrate": _calibrate, "evaluate": _evaluate, "observe": _observe}
