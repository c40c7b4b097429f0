"""The comparison of Hansen, Devic, Nakkiran and Sharan (2024), on the tasks with groups in a folder of score files."""

import argparse
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.score_files import Task, read_tasks
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.metrics.report import summarise

METHODS = ("identity", "platt", "isotonic", "auto", "hkrr", "hjz", "multicalibrate")
TABLES = {
    "worst_group_smece": ("Worst-group smECE", ".3f"),
    "log_loss": ("Log-loss", ".4f"),
    "accuracy": ("Accuracy", ".2%"),
}


class Result(NamedTuple):
    worst_group_smece: float
    log_loss: float
    accuracy: float
    fell_back: bool


Results = dict[str, dict[str, Result]]  # by task, then by method


def compare(folder: Path) -> Results:
    """Every method has its default options. Margins are no probabilities, so they have no result for `identity`."""
    return {
        task.name: {
            method: _measure(task, method)
            for method in METHODS
            if (method, task.test.score_type) != ("identity", "margin")
        }
        for task in read_tasks(folder)
        if task.test.groups
    }


def _measure(task: Task, method: str) -> Result:
    fit, test = fit_calibrator(task.calibration, method, {}), task.test
    calibrated = load_map(fit.params)(test.scores, test.groups)
    summary = summarise(test, calibrated)
    accuracy = float(np.mean((calibrated.probabilities > 0.5) == test.labels))
    return Result(summary["max_group_smece"], summary["log_loss"], accuracy, bool(fit.details.get("fallback")))


def tables(results: Results) -> str:
    """In Markdown. An asterisk marks a fit that fell back to plain recalibration."""
    lines = []
    for figure, (title, style) in TABLES.items():
        lines += [_line([title, *(f"`{method}`" for method in METHODS)]), _line(["---"] * (1 + len(METHODS)))]
        for task, by_method in results.items():
            cells = {
                method: format(getattr(result, figure), style) + r"\*" * result.fell_back
                for method, result in by_method.items()
            }
            lines.append(_line([task, *(cells.get(method, "–") for method in METHODS)]))
        lines.append("")
    return "\n".join(lines)


def _line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and the .npz files that it lists")
    print(tables(compare(parser.parse_args().folder)))


if __name__ == "__main__":
    main()
