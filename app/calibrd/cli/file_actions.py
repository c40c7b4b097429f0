"""What each command that reads a file does."""

import os
import shutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import calibrd
from calibrd import display
from calibrd.answers import Answer
from calibrd.cli.commands import given_fields
from calibrd.cli.terminal import output_of, say, show, show_progress
from calibrd.errors import BadData, Problem
from calibrd.formats.arguments import TableFile

# All that a file of late labels can be sent with.
_LABEL_FIELDS = {"positive_label", "classes", "model"} | {
    f"{column}_column" for column in ("id", "label", "weight", "timestamp", "excluded")
}


def run_fit(arguments: Namespace) -> None:
    with _client(arguments) as client:
        version = client.fit(arguments.calibrator, _file(arguments), **given_fields(arguments))
        if not arguments.json:
            with suppress(Problem):  # the fit has succeeded, whether or not its curve can be fetched
                version["curve"] = client.version(arguments.calibrator, version.version).curve
    show(arguments, version, display.fit)


def run_evaluate(arguments: Namespace) -> None:
    fields = given_fields(arguments)
    if arguments.name is not None:
        with _client(arguments) as client:
            report = client.evaluate(_file(arguments), **fields)
    elif arguments.version is not None:
        raise BadData("usage", "--version needs --name, the calibrator that it is a version of.")
    else:
        fields.pop("model", None)  # it only picks a calibrator's version
        report = calibrd.evaluate(_file(arguments), **fields)
    show(arguments, report, display.report)


def run_calibrate(arguments: Namespace) -> None:
    output = output_of(arguments)
    if isinstance(output, str) and os.path.exists(output):
        source = os.fstat(sys.stdin.fileno()) if arguments.file == "-" else os.stat(arguments.file)
        if os.path.samestat(os.stat(output), source):
            raise BadData("usage", "--output is the input file, whose scores would be lost. Choose another path.")
    with _client(arguments) as client:
        answer_format: Literal["json", "csv"] = "json" if arguments.json else "csv"
        said = client.calibrate_to(
            output, arguments.calibrator, _file(arguments), format=answer_format, **given_fields(arguments)
        )
    for paragraph in display.columns_read(said):
        say(str(paragraph))
    for attribute, values in said.get("unseen_groups", {}).items():
        say(f"The version was not fitted on these values of {attribute!r}: {', '.join(map(repr, values))}.")


def run_observe(arguments: Namespace) -> None:
    """A file with no scores holds late labels. Sending either kind again changes nothing."""
    name, fields = arguments.calibrator, given_fields(arguments)
    with _client(arguments) as client, _rereadable(_file(arguments)) as file:
        no_scores = None
        if not arguments.labels:
            try:
                stored = client.observe(name, file, idempotency_key=arguments.idempotency_key, **fields)
            except BadData as problem:
                if not _lacks(problem, "scores") or not fields.keys() <= _LABEL_FIELDS:
                    raise
                no_scores = problem
            else:
                show(arguments, stored, _observations)
                return
        try:
            counts = client.label(name, file, **fields)
        except BadData as problem:
            if no_scores and _lacks(problem, "ids"):
                detail = f"{no_scores} If the file holds late labels, name its ids with `id_column`."
                raise BadData(no_scores.code, detail, no_scores.field) from None
            raise
    if no_scores:
        say("The file has no `score` column, so it was taken as late labels.")
    show(arguments, counts, _labels)
    if counts.waiting and not (counts.matched or counts.repeated or counts.corrected):
        say(
            f"No label was joined: none of the {counts.waiting:,} ids has a logged prediction. They wait for theirs. "
            "If those were logged already, the ids are spelt differently, or belong to another calibrator."
        )


def run_compare(arguments: Namespace) -> None:
    with _client(arguments) as client:
        answer = client.compare(arguments.calibrator, arguments.numbers, _file(arguments), **given_fields(arguments))
    show(arguments, answer, _comparison)


def run_adjust(arguments: Namespace) -> None:
    with _client(arguments) as client:
        version = client.adjust(arguments.calibrator, _file(arguments), **given_fields(arguments))
    show(arguments, version, lambda answer: display.fit(answer, "Adjusted"))


def _client(arguments: Namespace) -> "calibrd.Client":
    return calibrd.Client(arguments.url, progress=show_progress)


def _file(arguments: Namespace) -> Any:
    return arguments.file and TableFile(arguments.file, arguments.format, arguments.encoding)


@contextmanager
def _rereadable(file: TableFile) -> Iterator[TableFile]:
    """A pipe gives its bytes only once, so they are kept in a temporary file."""
    if file.path != "-" and (os.path.isfile(file.path) or os.path.isdir(file.path)):
        yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, os.path.basename(file.path))
        source = sys.stdin.fileno() if file.path == "-" else file.path
        with open(source, "rb", closefd=file.path != "-") as pipe, open(path, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        yield file._replace(path=path)


def _lacks(problem: Problem, column: str) -> bool:
    return problem.code in ("missing_column", "missing_field") and problem.field == column


def _observations(answer: Answer) -> list[display.Paragraph]:
    stored = f"Stored {answer.stored:,} observations as batch {answer.batch}."
    return [stored, *display.columns_read(answer), *display.warnings(answer)]


def _labels(answer: Answer) -> list[display.Paragraph]:
    counts = (f"{count:,} {outcome}" for outcome, count in answer.items() if isinstance(count, int))
    return [f"Labels: {', '.join(counts)}.", *display.columns_read(answer)]


def _comparison(answer: Answer) -> list[display.Paragraph]:
    paragraphs: list[display.Paragraph] = [f"Compared on {answer.rows:,.0f} rows.", *display.columns_read(answer)]
    changes = (answer.mean_absolute_change, answer.max_absolute_change)
    paragraphs.append("Probabilities move by {} on average, and by at most {}.".format(*map(display.number, changes)))
    old, new = (f"{share:.2%}" for share in answer.selected)
    flips = f"{answer.flipped_rows:,.0f} decisions flip ({answer.flipped:.2%})"
    return [*paragraphs, f"The share selected goes from {old} to {new}, and {flips}."]
