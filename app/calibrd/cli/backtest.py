"""`calibrd backtest`, which needs no service."""

import sys
import time
from argparse import Namespace
from dataclasses import dataclass, field

import pyarrow as pa
from pyarrow import csv, parquet

from calibrd.backtesting import backtest
from calibrd.cli.commands import given_fields
from calibrd.cli.terminal import output_of, show
from calibrd.data.sample import Floats, Ints
from calibrd.drift.backtest_result import Backtest
from calibrd.formats.arguments import TableFile
from calibrd.formats.tables.answers import as_column


@dataclass
class _Progress:
    """One line that is rewritten on a terminal, and a new line now and then in a log."""

    shown_at: float = field(default_factory=time.monotonic)

    def __call__(self, served: int, rows: int) -> None:
        is_terminal, now = sys.stderr.isatty(), time.monotonic()
        if served == rows or now - self.shown_at > (0.2 if is_terminal else 5):
            self.shown_at = now
            start, end = ("\r", "") if is_terminal else ("", "\n")
            line = f"{start}Replayed {served:,} of {rows:,} rows ({served / rows:.0%})"
            print(line, end="\n" if served == rows else end, file=sys.stderr, flush=True)


def run_backtest(arguments: Namespace) -> None:
    fields = given_fields(arguments)
    if isinstance(fields.get("classes"), str):
        fields["classes"] = fields["classes"].split(",")
    if fields.get("seasonal") == "none":
        del fields["seasonal"]
    result = backtest(TableFile(arguments.file, arguments.format, arguments.encoding), **fields, progress=_Progress())
    if arguments.output is not None:
        write = parquet.write_table if arguments.output.lower().endswith(".parquet") else csv.write_csv
        write(pa.table({name: as_column(each) for name, each in _served(result).items()}), output_of(arguments))
    if arguments.output != "-":
        show(arguments, {**result.summary, "refits": result.refits}, lambda _: result.paragraphs())


def _served(result: Backtest) -> dict[str, Floats | Ints]:
    """If multiclass, `probability` is the likeliest class's, and each class has a column of its own too."""
    probabilities, signature = result.probabilities, result.calibrator.signature
    if signature.traits.has_event:
        positive = probabilities[:, signature.positive_column] if signature.two_columns else probabilities
        return {"probability": positive, "version": result.versions}
    names = signature.classes or range(probabilities.shape[1])
    by_class = {f"probability_{name}": column for name, column in zip(names, probabilities.T, strict=True)}
    return {"probability": probabilities.max(axis=1), "version": result.versions, **by_class}
