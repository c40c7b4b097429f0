"""What `auto` does when rows tell less than they seem to: few rows, copies, clusters and a scarce class.

Log-losses are on test rows, in thousandths.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import markdown
from benchmarks.score_files import Task, read_tasks
from calibrd.data.sample import UNKNOWN_CLASS, Calibrated, Sample
from calibrd.fitting.dependence import allow_for_copies
from calibrd.fitting.pipeline import fit_params
from calibrd.maps import load_map
from calibrd.methods.table import find_method
from calibrd.metrics.forecasts import forecasts_of, uncalibrated

DRAWS = 20
FEW_ROWS, COPIED_ROWS, COPIES, SCARCE_ROWS = 100, 300, 5, 5


def _answer(sample: Sample, test: Sample) -> Calibrated:
    method = find_method("auto", sample.kind)
    return load_map(fit_params(allow_for_copies(sample).sample, method, method.options()).params)(test.scores, {})


def _loss(answer: Calibrated, test: Sample) -> float:
    return 1000 * float(forecasts_of(answer, test.labels).log_losses.mean())


def _over_raw(sample: Sample, test: Sample) -> float:
    return _loss(_answer(sample, test), test) - _loss(uncalibrated(test.scores, test.score_type), test)


def _draws(sample: Sample, rows: int) -> Iterator[Sample]:
    return (sample.take(np.random.default_rng(seed).permutation(len(sample))[:rows]) for seed in range(DRAWS))


def clustered(task: Task) -> list[float]:
    """The loss above the raw scores', with and without the clusters, over splits of all the clusters in two."""
    scores, labels, clusters = (
        np.concatenate([getattr(part, name) for part in task[1:]]) for name in ("scores", "labels", "clusters")
    )
    rows, keys, results = Sample(scores, labels, task.test.score_type, clusters=clusters), np.unique(clusters), []
    for seed in range(DRAWS):
        is_seen = np.isin(clusters, np.random.default_rng(seed).permutation(keys)[: len(keys) // 2])
        seen, test = rows.take(is_seen), rows.take(~is_seen)
        results.append([_over_raw(seen, test), _over_raw(replace(seen, clusters=None), test)])
    return [len(keys), *np.mean(results, axis=0)]


def multiclass(task: Task) -> list[float]:
    """A few rows against the raw scores; the cost of copies; and the recall of a scarce class, before and after."""
    sample, test = task.calibration, task.test
    few = np.mean([_over_raw(draw, test) for draw in _draws(sample, FEW_ROWS)])
    once = sample.take(slice(COPIED_ROWS))
    copies = _over_raw(once.take(np.tile(np.arange(COPIED_ROWS), COPIES)), test) - _over_raw(once, test)
    recalls = []
    for label in range(min(sample.class_count, 3)):
        scarce = sample.take((sample.labels != label) | (np.cumsum(sample.labels == label) <= SCARCE_ROWS))
        of_class = test.take(test.labels == label)
        recalls.append(
            np.mean([of_class.scores.argmax(axis=1), _answer(scarce, of_class).predicted] == np.array(label), 1)
        )
    return [few, copies, *100 * np.mean(recalls, axis=0)]


def _table(titles: Sequence[str], rows: dict[str, list[float]]) -> str:
    return markdown.table(["task", *titles], [[name, *(f"{value:.1f}" for value in row)] for name, row in rows.items()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="real scores; see benchmarks/score_files.py")
    tasks = [task for folder in parser.parse_args().folders for task in read_tasks(folder)]
    with_clusters = {task.name: clustered(task) for task in tasks if task.test.clusters is not None}
    print(_table(["clusters", "with `clusters`", "without"], with_clusters), end="\n\n")
    independent = {
        task.name: multiclass(task)
        for task in tasks
        if task.test.kind == "multiclass" and task.test.clusters is None and UNKNOWN_CLASS not in task.test.labels
    }
    print(_table(["100 rows, less raw", "five copies, less one", "raw recall, %", "recall if scarce, %"], independent))


if __name__ == "__main__":
    main()
