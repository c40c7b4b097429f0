"""The regret of every binary method: `python -m benchmarks.binary_quality [FOLDER]`.

Regret is test log-loss minus that of the best other method on the task, chosen with hindsight, in thousandths. `auto`
is never among the others. Without a folder, the tasks are drawn from the populations of `binary_cases`. If the folder
has a `peers.json` (task → method → `log_loss`), the best is taken from those results of other libraries instead.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.binary_cases import Population, simulated, trained
from benchmarks.score_files import read_tasks
from calibrd.data.sample import Sample
from calibrd.fitting.pipeline import fit_params
from calibrd.maps import load_map
from calibrd.methods import binary

SIZES = (100, 300, 1_000, 3_000, 10_000)
TEST_ROWS = 8_000
NEED_GROUPS = ("mcgrad.", "multicalibration.")


class Case(NamedTuple):
    name: str
    sample: Sample
    test_scores: np.ndarray
    test_truth: np.ndarray


def drawn(populations: Iterable[Population]) -> Iterator[Case]:
    random = np.random.default_rng(3)
    for name, score_type, scores, truth in populations:
        for size in (size for size in SIZES if size < 0.6 * len(scores)):
            seen, unseen = np.split(random.permutation(len(scores))[: size + TEST_ROWS], [size])
            labels = (random.random(size) < truth[seen]).astype(np.int64)
            if 3 <= labels.sum() <= size - 3:
                yield Case(name, Sample(scores[seen], labels, score_type), scores[unseen], truth[unseen])


def log_losses(case: Case) -> dict[str, float]:
    losses = {}
    for method in binary.METHODS:
        # To do nothing with a margin is to take it as log-odds.
        as_given = method.name == "identity" and case.sample.score_type == "margin"
        sample = replace(case.sample, score_type="logit") if as_given else case.sample
        calibrate = load_map(fit_params(sample, method, method.options()).params)
        positive = calibrate(case.test_scores, {}).probabilities
        for_one, for_zero = np.log(np.maximum([positive, 1 - positive], 1e-15))
        losses[method.name] = -float(np.mean(case.test_truth * for_one + (1 - case.test_truth) * for_zero))
    return losses


def report(title: str, cases: Iterable[Case], peers: dict) -> None:
    regrets = defaultdict(list)
    for case in cases:
        ours = log_losses(case)
        theirs = {
            name: result["log_loss"]
            for name, result in peers.get(case.name, {}).items()
            if not name.startswith(NEED_GROUPS)
        }
        best = min(theirs.values() or (loss for name, loss in ours.items() if name != "auto"))
        for name, loss in (ours | theirs).items():
            regrets[name].append(1000 * (loss - best))
    tasks = len(regrets["auto"])
    print(f"{title}: mean and worst regret over {tasks} tasks")
    for name, values in sorted(regrets.items(), key=lambda item: np.mean(item[1])):
        if len(values) == tasks:
            print(f"  {name:42}{np.mean(values):9.2f}{max(values):9.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="real scores; see benchmarks/score_files.py")
    folder = parser.parse_args().folder
    if folder is None:
        report("Known truth", drawn(simulated()), {})
        report("Trained classifiers", drawn(trained()), {})
        return
    peers = json.loads((folder / "peers.json").read_text()) if (folder / "peers.json").exists() else {}
    tasks = (task for task in read_tasks(folder) if task.test.kind == "binary")
    report("Real scores", (Case(name, seen, test.scores, test.labels) for name, seen, test in tasks), peers)


if __name__ == "__main__":
    main()
