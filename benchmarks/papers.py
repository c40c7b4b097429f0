"""Repeats the papers' experiments on a folder of score files, with the published figures beside ours."""

import argparse
import json
from pathlib import Path

import numpy as np

from benchmarks import binary_quality, groups_study, multiclass_quality
from benchmarks.markdown import table
from benchmarks.score_files import Task, read_tasks
from calibrd.data.sample import Calibrated
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.metrics.report import summarise

# Martino, De Santis, Baldini and Rizzi (2019), on the test rows. Their SplineCalib is our `spline`.
COMPARED = ("raw", "platt", "isotonic", "spline", "poly3", "poly4", "ncs")
PUBLISHED = {
    "adult_svm": {
        "brier": (0.1754, 0.1084, 0.1081, 0.1179, 0.1069, 0.1069, 0.1070),
        "log_loss": (0.5306, 0.3395, 0.3453, 0.3626, 0.3807, 0.4416, 0.3718),
    },
    "abalone_svm": {
        "brier": (0.1911, 0.1209, 0.1215, 0.1263, 0.1355, 0.1236, 0.1207),
        "log_loss": (0.550, 0.3901, 0.3943, 0.4080, 0.4586, 0.4184, 0.3909),
    },
}
FIGURES = {"brier": "Brier", "log_loss": "log-loss"}


def martino_table(task: Task) -> str:
    rows = []
    for method in (*COMPARED, "auto"):
        ours = summarise(task.test, _calibrated(task, method))
        cells = [method if method == "raw" else f"`{method}`"]
        for figure, published in PUBLISHED[task.name].items():
            cells += [f"{published[COMPARED.index(method)]:.4f}" if method in COMPARED else "–", f"{ours[figure]:.4f}"]
        rows.append(cells)
    return table([task.name, *(f"{title}, {whose}" for title in FIGURES.values() for whose in ("paper", "ours"))], rows)


def _calibrated(task: Task, method: str) -> Calibrated:
    if method != "raw":
        return load_map(fit_calibrator(task.calibration, method, {}).params)(task.test.scores, {})
    # Margins are no probabilities. The paper does not say how it rescaled them, so this stretches them over [0, 1].
    seen = task.calibration.scores
    return Calibrated(np.clip((task.test.scores - seen.min()) / np.ptp(seen), 0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.papers", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and the .npz files that it lists")
    folder = parser.parse_args().folder
    if not (folder / "index.json").is_file():
        parser.error(f"{folder} has no index.json; docs/results/data.md gives the format")
    tasks = list(read_tasks(folder))
    if svms := [task for task in tasks if task.name in PUBLISHED]:
        print("## Martino et al. (2019)", *map(martino_table, svms), sep="\n\n", end="\n\n")
    if any(task.test.kind == "multiclass" for task in tasks):
        print("## Mix-n-Match, CCAC and multiclass `auto`", multiclass_quality.report(folder), sep="\n\n", end="\n\n")
    if any(task.test.groups for task in tasks):
        print("## Hansen et al. (2024)", groups_study.tables(groups_study.compare(folder)), sep="\n\n")
    if binary := [task for task in tasks if task.test.kind == "binary"]:
        peers = json.loads((folder / "peers.json").read_text()) if (folder / "peers.json").exists() else {}
        cases = (binary_quality.Case(name, seen, test.scores, test.labels) for name, seen, test in binary)
        print("## Binary `auto`\n\n```")
        binary_quality.report("Real scores", cases, peers)
        print("```")


if __name__ == "__main__":
    main()
