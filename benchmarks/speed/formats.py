"""From a file to checked arrays, in each format, beside pandas reading the same file into the same arrays."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq

from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result, amount
from benchmarks.speed.timing import race
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import FitForm, Form, ObservationsForm
from calibrd.formats.files import read_file

MOST_ROWS = 10**6
SLOW_ROWS = 10**4  # for files that take long to write
CLASSES = ("cat", "dog", "owl")
WIDE_COLUMNS = [f"p{number}" for number in range(100)]
WIDE_ROWS = 10**4


class Format(NamedTuple):
    name: str  # of the file
    write: Callable[[pd.DataFrame, Path], object]
    rival: Callable[[Path], pd.DataFrame]
    finish: Callable[[pd.DataFrame], Any] = lambda frame: frame["score"].to_numpy(float)
    most_rows: int = MOST_ROWS
    query: Mapping[str, Any] = {}
    form: type[Form] = FitForm


def _csv(frame: pd.DataFrame, path: Path, **options: Any) -> None:
    frame.to_csv(path, index=False, **options)


def _rows(frame: pd.DataFrame) -> np.ndarray:
    scores = frame["score"].to_numpy()
    return np.c_[scores / 2, 1 - scores, scores / 2]


def _pairs(frame: pd.DataFrame) -> pd.DataFrame:
    pairs = [
        [{"label": name, "score": p} for name, p in zip(CLASSES, row, strict=True)] for row in _rows(frame).tolist()
    ]
    return frame.assign(score=pairs, label=np.array(CLASSES)[frame["label"]])


def _from_pairs(frame: pd.DataFrame) -> np.ndarray:
    by_class = ({pair["label"]: pair["score"] for pair in row} for row in frame["score"])
    return np.array([[row[name] for name in CLASSES] for row in by_class])


def _with_times(layout: str) -> Callable[[pd.DataFrame, Path], None]:
    def write(frame: pd.DataFrame, path: Path) -> None:
        times = pd.date_range("2026-01-13", periods=len(frame), freq="7min")
        _csv(frame.assign(timestamp=times), path, date_format=layout)

    return write


def _wide(name: str, write: Callable[[pd.DataFrame, Path], object], rival: Callable[[Path], pd.DataFrame]) -> Format:
    """A column of probabilities for each of 100 classes."""

    def widened(frame: pd.DataFrame) -> pd.DataFrame:
        random = np.random.default_rng(0)
        scores = random.dirichlet(np.ones(len(WIDE_COLUMNS)), len(frame))
        return pd.DataFrame(scores, columns=WIDE_COLUMNS).assign(label=random.integers(0, scores.shape[1], len(frame)))

    return Format(
        name,
        lambda frame, path: write(widened(frame), path),
        rival,
        lambda frame: np.ascontiguousarray(frame[WIDE_COLUMNS].to_numpy(float)),
        WIDE_ROWS,
        {"score_column": WIDE_COLUMNS},
    )


def _log(name: str, write: Callable[[pd.DataFrame, Path], object], rival: Callable[[Path], pd.DataFrame]) -> Format:
    """A log of predictions, in which each row has an id, a country and a time."""

    def logged(frame: pd.DataFrame) -> pd.DataFrame:
        random = np.random.default_rng(0)
        return frame.assign(
            id=[random.bytes(16).hex() for _ in range(len(frame))],
            country=random.choice(["DE", "FR", "US", "BR", "IN", "JP"], len(frame)),
            timestamp=pd.date_range("2026-01-13", periods=len(frame), freq="7s", tz="UTC", unit="ms"),
        )

    def finish(frame: pd.DataFrame) -> object:
        times = frame["timestamp"].to_numpy("datetime64[ms]")
        return frame["score"].to_numpy(float), frame["id"].tolist(), frame["country"].factorize(sort=True), times

    return Format(
        name,
        lambda frame, path: write(logged(frame), path),
        rival,
        finish,
        query={"group_column": "country"},
        form=ObservationsForm,
    )


def _json_lines(frame: pd.DataFrame, path: Path) -> None:
    frame.to_json(path, orient="records", lines=True, date_format="iso")


_exact_json = partial(pd.read_json, precise_float=True)
_exact_lines = partial(_exact_json, lines=True)
_read_parquet = partial(pd.read_parquet, use_threads=False, to_pandas_kwargs={"use_threads": False})
_read_arrow = partial(pd.read_feather, use_threads=False)
FORMATS = {
    "CSV": Format("a.csv", _csv, pd.read_csv),
    "CSV, decimal commas": Format(
        "a.csv", partial(_csv, sep=";", decimal=","), partial(pd.read_csv, sep=";", decimal=",")
    ),
    "CSV, aligned by spaces": Format(
        "a.txt",
        lambda frame, path: np.savetxt(path, frame, "%12.8f", header="score label", comments=""),
        partial(pd.read_csv, sep=r"\s+"),
    ),
    "CSV, percentages": Format(
        "a.csv",
        lambda frame, path: _csv(frame.assign(score=frame["score"].map("{:.2%}".format)), path),
        pd.read_csv,
        lambda frame: frame["score"].str.rstrip("%").astype(float).to_numpy() / 100,
    ),
    "CSV, printed lists": Format(
        "a.csv",
        lambda frame, path: _csv(frame.assign(score=_rows(frame).tolist()), path),
        pd.read_csv,
        lambda frame: frame["score"].str.strip("[]").str.split(",", expand=True).to_numpy(float),
    ),
    "CSV, ISO times": Format(
        "a.csv", _with_times("%Y-%m-%dT%H:%M:%SZ"), partial(pd.read_csv, parse_dates=["timestamp"])
    ),
    "CSV, day-first times": Format(
        "a.csv", _with_times("%d/%m/%Y %H:%M"), partial(pd.read_csv, parse_dates=["timestamp"], dayfirst=True)
    ),
    "CSV, zip": Format("a.csv.zip", _csv, pd.read_csv),
    "CSV, 100 classes": _wide("a.csv", _csv, pd.read_csv),
    "CSV, a log": _log("a.csv", _csv, partial(pd.read_csv, parse_dates=["timestamp"])),
    "JSON Lines": Format("a.jsonl", _json_lines, _exact_lines),
    "JSON, records": Format("a.json", lambda frame, path: frame.to_json(path, orient="records"), _exact_json),
    "JSON, pandas' default": Format("a.json", pd.DataFrame.to_json, _exact_json),
    "JSON Lines, label and score": Format(
        "a.jsonl", lambda frame, path: _json_lines(_pairs(frame), path), _exact_lines, _from_pairs
    ),
    "JSON Lines, 100 classes": _wide("a.jsonl", _json_lines, _exact_lines),
    "JSON Lines, a log": _log("a.jsonl", _json_lines, _exact_lines),
    "Parquet": Format("a.parquet", pd.DataFrame.to_parquet, _read_parquet),
    "Parquet, label and score": Format(
        "a.parquet", lambda frame, path: _pairs(frame).to_parquet(path), _read_parquet, _from_pairs
    ),
    "Parquet, 100 classes": _wide("a.parquet", pd.DataFrame.to_parquet, _read_parquet),
    "Parquet, a log": _log("a.parquet", pd.DataFrame.to_parquet, _read_parquet),
    "Arrow": Format("a.arrow", pd.DataFrame.to_feather, _read_arrow),
    "Arrow, 100 classes": _wide("a.arrow", pd.DataFrame.to_feather, _read_arrow),
    "Arrow, a log": _log("a.arrow", pd.DataFrame.to_feather, _read_arrow),
    "Excel": Format(
        "a.xlsx", lambda frame, path: frame.to_excel(path, index=False), pd.read_excel, most_rows=SLOW_ROWS
    ),
}
# The library call that we build on, with no check and no conversion.
FLOORS: dict[str, Callable[[Path], pa.Table]] = {
    "CSV": partial(pyarrow.csv.read_csv, read_options=pyarrow.csv.ReadOptions(use_threads=False)),
    "Parquet": lambda path: pq.ParquetFile(path, pre_buffer=False).read(use_threads=False),
    "Arrow": partial(pyarrow.feather.read_table, use_threads=False),
}


def measure(plan: Plan) -> Iterator[Result]:
    for rows in plan.sizes:
        random = np.random.default_rng(rows)
        scores = random.random(rows)
        frame = pd.DataFrame({"score": scores, "label": (random.random(rows) < scores).astype(int)})
        for title, case in FORMATS.items():
            if rows <= case.most_rows and plan.wants(title):
                with tempfile.TemporaryDirectory() as folder, pd.option_context("mode.max_threads", 1):
                    case.write(frame, path := Path(folder, case.name))
                    calls = {"pandas": partial(_theirs, case, path)}
                    if read := FLOORS.get(title.removesuffix(", 100 classes").removesuffix(", a log")):
                        calls["floor"] = partial(_floor, read, path)
                    ours, rivals = race(partial(_ours, case, path), calls)
                note = f"pyarrow alone {amount(floor.value)}" if (floor := rivals.pop("floor", None)) else ""
                yield Result("Reading a file", title, f"{rows:,}", ours, rivals, speedup=2, note=note)


def _ours(case: Format, path: Path) -> object:
    form, batch = read_file(path, case.form, case.query)
    return to_sample(form, batch, infer_signature(form, batch, None))


def _theirs(case: Format, path: Path) -> object:
    frame = case.rival(path)
    return case.finish(frame), frame["label"].to_numpy()


def _floor(read: Callable[[Path], pa.Table], path: Path) -> object:
    """Ids become Python strings on every side."""
    table = read(path)
    return table["id"].to_pylist() if "id" in table.column_names else table
