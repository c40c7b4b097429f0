"""From a file to checked arrays, in each format, beside pandas reading the same file into the same arrays."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import race
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import FitForm
from calibrd.formats.files import read_file

MOST_ROWS = 10**6
SLOW_ROWS = 10**4  # for files that take long to write
CLASSES = ("cat", "dog", "owl")


class Format(NamedTuple):
    name: str  # of the file
    write: Callable[[pd.DataFrame, Path], object]
    rival: Callable[[Path], pd.DataFrame]
    finish: Callable[[pd.DataFrame], Any] = lambda frame: frame["score"].to_numpy(float)
    most_rows: int = MOST_ROWS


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


_exact_csv = partial(pd.read_csv, float_precision="round_trip")  # by default pandas may miss the last digit
_exact_json = partial(pd.read_json, precise_float=True)
FORMATS = {
    "CSV": Format("a.csv", _csv, _exact_csv),
    "CSV, decimal commas": Format(
        "a.csv", partial(_csv, sep=";", decimal=","), partial(_exact_csv, sep=";", decimal=",")
    ),
    "CSV, aligned by spaces": Format(
        "a.txt",
        lambda frame, path: np.savetxt(path, frame, "%12.8f", header="score label", comments=""),
        partial(_exact_csv, sep=r"\s+"),
    ),
    "CSV, percentages": Format(
        "a.csv",
        lambda frame, path: _csv(frame.assign(score=frame["score"].map("{:.2%}".format)), path),
        _exact_csv,
        lambda frame: frame["score"].str.rstrip("%").astype(float).to_numpy() / 100,
    ),
    "CSV, printed lists": Format(
        "a.csv",
        lambda frame, path: _csv(frame.assign(score=_rows(frame).tolist()), path),
        _exact_csv,
        lambda frame: frame["score"].str.strip("[]").str.split(",", expand=True).to_numpy(float),
    ),
    "CSV, ISO times": Format(
        "a.csv", _with_times("%Y-%m-%dT%H:%M:%SZ"), partial(_exact_csv, parse_dates=["timestamp"])
    ),
    "CSV, day-first times": Format(
        "a.csv", _with_times("%d/%m/%Y %H:%M"), partial(_exact_csv, parse_dates=["timestamp"], dayfirst=True)
    ),
    "CSV, zip": Format("a.csv.zip", _csv, _exact_csv),
    "JSON Lines": Format(
        "a.jsonl",
        lambda frame, path: frame.to_json(path, orient="records", lines=True),
        partial(_exact_json, lines=True),
    ),
    "JSON, records": Format("a.json", lambda frame, path: frame.to_json(path, orient="records"), _exact_json),
    "JSON, pandas' default": Format("a.json", lambda frame, path: frame.to_json(path), _exact_json),
    "JSON Lines, label and score": Format(
        "a.jsonl",
        lambda frame, path: _pairs(frame).to_json(path, orient="records", lines=True),
        partial(_exact_json, lines=True),
        _from_pairs,
    ),
    "Parquet": Format(
        "a.parquet", lambda frame, path: frame.to_parquet(path), partial(pd.read_parquet, use_threads=False)
    ),
    "Parquet, label and score": Format(
        "a.parquet",
        lambda frame, path: _pairs(frame).to_parquet(path),
        partial(pd.read_parquet, use_threads=False),
        _from_pairs,
    ),
    "Arrow": Format("a.arrow", lambda frame, path: frame.to_feather(path), partial(pd.read_feather, use_threads=False)),
    "Excel": Format(
        "a.xlsx", lambda frame, path: frame.to_excel(path, index=False), pd.read_excel, most_rows=SLOW_ROWS
    ),
}


def measure(plan: Plan) -> Iterator[Result]:
    for rows in plan.sizes:
        random = np.random.default_rng(rows)
        scores = random.random(rows)
        frame = pd.DataFrame({"score": scores, "label": (random.random(rows) < scores).astype(int)})
        for title, case in FORMATS.items():
            if rows <= case.most_rows and plan.wants(title):
                with tempfile.TemporaryDirectory() as folder:
                    case.write(frame, path := Path(folder, case.name))
                    ours, rivals = race(partial(_ours, path), {"pandas": partial(_theirs, case, path)})
                yield Result("Reading a file", title, f"{rows:,}", ours, rivals, speedup=2)


def _ours(path: Path) -> object:
    form, batch = read_file(path, FitForm, {})
    return to_sample(form, batch, infer_signature(form, batch, None))


def _theirs(case: Format, path: Path) -> object:
    frame = case.rival(path)
    return case.finish(frame), frame["label"].to_numpy()
