"""The multiclass methods on real scores: a table of all, Mix-n-Match's learning curves, and CCAC on unseen classes.

Each function gives figures on the tasks' test rows; `report` gives them all as Markdown. If the folder has a
`peers.json` (task → method → `log_loss`), the best of those results of other libraries is shown beside ours.
"""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import markdown
from benchmarks.score_files import Task, read_tasks
from calibrd.data.sample import UNKNOWN_CLASS, Sample
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.maps import load_map
from calibrd.methods.method import Params
from calibrd.methods.table import find_method
from calibrd.metrics.report import evaluate, summarise

Table = dict[str, dict[str, float]]  # figures by row, then by column

METHODS = ("identity", "temperature", "ets", "irm", "irova", "irova_ts", "vector", "matrix", "dirichlet", "sms", "auto")
CURVE_METHODS = ("temperature", "ets", "irm", "irova", "irova_ts", "auto")
CURVE_ROWS = (128, 256, 512, 1_024, 2_048)
DRAWS = 5
TRANSFER_ROWS = 320
# Shao, Yang and Ren (2020), on 20 Newsgroups with unseen classes. Their split and model are not ours.
PUBLISHED = {
    "temperature": {"paper's AUROC": 0.855, "paper's AUPR": 0.917},
    "dirichlet": {"paper's ECE": 0.086},
    "ccac": {"paper's ECE": 0.039, "paper's AUROC": 0.861, "paper's AUPR": 0.894},
    "ccac_s": {"paper's ECE": 0.030},
    "ccac_t": {"paper's ECE": 0.047},
}
ERROR_FIGURES = {"ECE": "ece", "confidence Brier": "confidence_brier", "AUROC": "error_auroc", "AUPR": "error_aupr"}


def _fit(name: str, sample: Sample, source: Params | None = None, **options: Any) -> Params:
    method = find_method(name, "multiclass")
    return fit_params(sample, method, parse_options(method, options), source).params


def _judge(params: Params, test: Sample, figures: Callable[..., Mapping[str, Any]] = summarise) -> Mapping[str, Any]:
    return figures(test, load_map(params)(test.scores, {}))


def _drawn(sample: Sample, rows: int, seed: int) -> Sample:
    return sample.take(np.random.default_rng(seed).permutation(len(sample))[:rows])


def method_tables(tasks: Sequence[Task]) -> dict[str, Table]:
    """Log-loss and top-label ECE, by task and method."""
    tables: dict[str, Table] = {"log_loss": {}, "ece": {}}
    for task in tasks:
        fits = {name: _fit(name, task.calibration) for name in METHODS}
        fits["auto, same class"] = _fit("auto", task.calibration, preserve_accuracy=True)
        results = {name: _judge(params, task.test) for name, params in fits.items()}
        for figure, table in tables.items():
            table[task.name] = {name: result[figure] for name, result in results.items()}
    return tables


def against_libraries(log_losses: Table, peers: Mapping[str, Any]) -> Table:
    """`auto` beside the best of the other libraries' methods on each task, chosen with hindsight."""
    table = {}
    for task in (task for task in log_losses if task in peers):
        ours, best = log_losses[task]["auto"], min(result["log_loss"] for result in peers[task].values())
        table[task] = {"best library": best, "auto": ours, "difference": ours - best}
    return table | {"mean": {"difference": float(np.mean([row["difference"] for row in table.values()]))}}


def learning_curves(tasks: Sequence[Task]) -> dict[str, Table]:
    """Calibration gain and top-label ECE by the number of rows fitted on, as means over draws and tasks.

    Tasks with too few rows for the whole curve are left out.
    """
    tasks = [task for task in tasks if len(task.calibration) >= CURVE_ROWS[-1]]
    raw_brier = np.mean([_judge(_fit("identity", task.calibration), task.test)["brier"] for task in tasks])
    tables: dict[str, Table] = {"gain": {}, "ece": {}}
    for rows in CURVE_ROWS:
        draws = [(_drawn(task.calibration, rows, seed), task.test) for task in tasks for seed in range(DRAWS)]
        gains, eces = (table.setdefault(f"{rows:,} rows", {}) for table in tables.values())
        for name in CURVE_METHODS:
            results = [_judge(_fit(name, sample), test) for sample, test in draws]
            gains[name] = float(raw_brier - np.mean([result["brier"] for result in results]))
            eces[name] = float(np.mean([result["ece"] for result in results]))
    return tables


def unseen_classes(task: Task) -> Table:
    """How well each method's confidence tells its errors, when some rows are of classes that the model never saw.

    The networks' figures are means over seeds. CCAC-T starts from a CCAC-S fitted on half of the rows with the unseen
    classes taken out, and is given `TRANSFER_ROWS` of the other half.
    """
    sample, half = task.calibration, len(task.calibration) // 2
    source = _fit("ccac_s", sample.take(np.flatnonzero(sample.labels[:half] != UNKNOWN_CLASS)))
    later = sample.take(slice(half, None))
    fits = {name: [_fit(name, sample)] for name in ("identity", "temperature", "dirichlet")}
    fits |= {name: [_fit(name, sample, seed=seed) for seed in range(DRAWS)] for name in ("ccac", "ccac_s")}
    fits["ccac_t"] = [
        _fit("ccac_t", _drawn(later, TRANSFER_ROWS, seed), source, from_version=1, seed=seed) for seed in range(DRAWS)
    ]
    fits["auto"] = [_fit("auto", sample)]
    table = {}
    for name, versions in fits.items():
        reports = [_judge(params, task.test, evaluate) for params in versions]
        means = {title: float(np.mean([report[key] for report in reports])) for title, key in ERROR_FIGURES.items()}
        table[name] = means | {"worst ECE": max(report["ece"] for report in reports)} | PUBLISHED.get(name, {})
    return table


def _markdown(title: str, table: Table) -> str:
    columns = list(dict.fromkeys(column for row in sorted(table.values(), key=len, reverse=True) for column in row))
    rows = [[name, *(f"{row[key]:.3f}" if key in row else "–" for key in columns)] for name, row in table.items()]
    return markdown.table([title, *columns], rows)


def report(folder: Path) -> str:
    tasks = [task for task in read_tasks(folder) if task.test.kind == "multiclass"]
    with_unseen = [task for task in tasks if (task.calibration.labels == UNKNOWN_CLASS).any()]
    closed = [task for task in tasks if not (task.calibration.labels == UNKNOWN_CLASS).any()]
    methods, curves = method_tables(closed), learning_curves(closed)
    tables = {
        "log-loss": methods["log_loss"],
        "top-label ECE": methods["ece"],
        "calibration gain": curves["gain"],
        "mean top-label ECE": curves["ece"],
    }
    if (folder / "peers.json").exists():
        peers = json.loads((folder / "peers.json").read_text())
        tables["log-loss of libraries"] = against_libraries(methods["log_loss"], peers)
    tables |= {task.name: unseen_classes(task) for task in with_unseen}
    return "\n\n".join(_markdown(title, table) for title, table in tables.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and the .npz files that it lists")
    print(report(parser.parse_args().folder))


if __name__ == "__main__":
    main()
