"""Decisions, prevalences and expected figures on real scores, beside MAPIE, NannyML and BCTS with EM.

Usage: python -m benchmarks.decisions FOLDER [PART ...]. Run `benchmarks/setup` first.
Their speed is timed by `benchmarks/speed/decisions.py`.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import decision_rivals as rivals
from benchmarks.markdown import table
from benchmarks.score_files import read_tasks
from calibrd.adjusting import AdjustForm, adjust
from calibrd.data.signature import Signature
from calibrd.decisions.decision import Decision
from calibrd.decisions.expected import expected_figures
from calibrd.decisions.reference import Reference
from calibrd.decisions.rules import Rule
from calibrd.decisions.versions import complete_fit
from calibrd.fits import fit_sample
from calibrd.fitting.dependence import group_copies
from calibrd.fitting.pipeline import fit_calibrator, fit_params
from calibrd.maps import load_map
from calibrd.methods.table import find_method

# The rows to draw, and the precision to ask for.
PRECISION_TASKS = {
    "imdb_fasttext": (5000, 0.95),
    "adult_logreg": (1000, 0.8),
    "adult_mlp_overfit": (5000, 0.7),
    "magic_adaboost": (2000, 0.9),
    "spambase_rf": (200, 0.9),
    "bank_rf": (5000, 0.55),
    "adult_svm": (5000, 0.85),
}
MULTICLASS_TASKS = (
    *("cifar10_vgg16", "cifar100_cnn", "letter_mlp", "letter_rf"),
    *("letter_nb", "news20_nb", "mnist_mlp_corrupted"),
)
COVERAGES = (0.9, 0.99)


class Figures(defaultdict):
    """Each figure's values over the draws."""

    def __init__(self):
        super().__init__(list)

    def add(self, **values):
        for name, value in values.items():
            self[name.replace("_", " ")].append(value)


def pooled(task):
    first, second = task.calibration, task.test
    scores, labels = np.concatenate([first.scores, second.scores]), np.append(first.labels, second.labels)
    return replace(first, scores=scores, labels=labels, groups={})


def calibrator_of(sample):
    signature = Signature(sample.score_type, None if sample.kind == "binary" else sample.class_count)
    return fit_sample(replace(sample, groups={}), signature).calibrator


def precision(task, random, draws):
    """Rows are drawn with replacement from the whole task, so the true precision of a threshold is known."""
    (rows, target), everyone, figures = PRECISION_TASKS[task.name], pooled(task), Figures()
    method, claimed = find_method("auto", "binary"), rivals.claimed(everyone)[:, 1]
    for _ in range(draws or 200):
        drawn = random.integers(len(everyone), size=rows)
        sample = everyone.take(drawn)
        params = fit_params(sample, method, method.options()).params
        params = complete_fit(params, group_copies(sample), Rule(precision=target)).params
        threshold = rivals.mapie_threshold(claimed[drawn], sample.labels, target)
        ours = Decision.load(params).selects(load_map(params)(everyone.scores, {}))
        for name, selected in (("our", ours), ("MAPIE", claimed >= threshold)):
            found = everyone.labels[selected].sum()
            figures[f"{name} recall"].append(found / everyone.labels.sum())
            figures[f"{name} misses"].append(found < target * selected.sum())
    return figures


def multiclass(task, random, draws):
    """The task's rows are split afresh for each draw, at its own sizes."""
    everyone, figures = pooled(task), Figures()
    for _ in range(draws or 5):
        sample, new = map(everyone.take, np.split(random.permutation(len(everyone)), [len(task.calibration)]))
        result = fit_calibrator(sample, "auto", {}, cross_fit=True)
        answer, rows = load_map(result.params)(new.scores, {}), np.arange(len(new))
        acted, *our_sets = (
            Decision.load(
                complete_fit(result.params, sample, rule, held_out=lambda r=result: r.held_out).params
            ).selects(answer)
            for rule in (Rule(error_rate=0.05), *(Rule(coverage=coverage) for coverage in COVERAGES))
        )
        seen, unseen = rivals.claimed(sample), rivals.claimed(new)
        threshold = rivals.mapie_threshold(seen.max(axis=1), seen.argmax(axis=1) == sample.labels, 0.95)
        errors = np.count_nonzero(acted & (answer.predicted != new.labels)) / max(acted.sum(), 1)
        figures.add(our_acted=acted.mean(), our_errors=errors, MAPIE_acted=(unseen.max(axis=1) >= threshold).mean())
        their_sets = rivals.mapie_conformal(sample, COVERAGES)(new)
        for coverage, ours, theirs in zip(COVERAGES, our_sets, their_sets, strict=True):
            figures[f"our coverage at {coverage}"].append(ours[rows, new.labels].mean())
            figures[f"our size at {coverage}"].append(ours.sum(axis=1).mean())
            figures[f"MAPIE size at {coverage}"].append(theirs.sum(axis=1).mean())
    return figures


def prevalence(task, random, draws):
    """Each class's share is multiplied by a log-normal factor, and 3,000 test rows are drawn at the new shares.

    The error is the total variation from the drawn rows' own shares.
    """
    calibrator, rival, figures = calibrator_of(task.calibration), rivals.bcts_with_em(task.calibration), Figures()
    test = task.test
    for _ in range(draws or 20):
        chances = random.lognormal(size=test.class_count)[test.labels]
        chances /= chances.sum()
        rows, truth = test.take(random.choice(len(test), 3000, p=chances)), np.bincount(test.labels, chances)
        adjusted, theirs = adjust(calibrator, AdjustForm(), rows, 0), rival(rows)
        ours, low, high = (np.array(adjusted.details[f"prevalence{end}"]) for end in ("", "_low", "_high"))
        drawn = np.bincount(rows.labels, minlength=test.class_count) / len(rows)
        if test.kind == "binary":
            ours, truth = np.array([1 - ours, ours]), truth[1]
        figures.add(
            our_error=np.abs(ours - drawn).sum() / 2,
            BCTS_error=np.abs(theirs - drawn).sum() / 2,
            interval_holds=np.mean((low <= truth) & (truth <= high)),
            false_warnings=bool(adjusted.warnings),
        )
    return figures


def accuracy(task, random, draws):
    """Each library estimates the accuracy of its own predictions, on draws of 2,000 test rows."""
    calibrator, figures = calibrator_of(task.calibration), Figures()
    new = task.test.take(random.integers(len(task.test), size=2000 * (draws or 20)))
    estimates = rivals.nannyml_accuracies(task.calibration, 2000)(new)
    for chunk, theirs in enumerate(estimates):
        rows = new.take(slice(2000 * chunk, 2000 * (chunk + 1)))
        answer = calibrator.apply(rows.scores, {})
        ours = expected_figures(answer, reference=Reference.load(calibrator.params))
        truth = np.mean((answer.probabilities >= 0.5 if answer.predicted is None else answer.predicted) == rows.labels)
        figures.add(
            our_points=100 * abs(ours["accuracy"] - truth),
            NannyML_points=100 * abs(theirs - np.mean(rivals.claimed(rows).argmax(axis=1) == rows.labels)),
            interval_holds=ours["accuracy_low"] <= truth <= ours["accuracy_high"],
        )
    return figures


def has_known_classes(task):
    return task.test.labels.min() >= 0


PARTS = {
    "precision": (precision, lambda task: task.name in PRECISION_TASKS),
    "multiclass": (multiclass, lambda task: task.name in MULTICLASS_TASKS),
    "binary-prevalence": (prevalence, lambda task: task.test.kind == "binary"),
    "multiclass-prevalence": (prevalence, lambda task: task.name in MULTICLASS_TASKS),
    "accuracy": (accuracy, has_known_classes),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of scores, as benchmarks/score_files.py describes")
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--draws", type=int, help="for each task")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # MAPIE warns of each draw for which it finds no threshold
    tasks = list(read_tasks(options.folder))
    for part in options.parts or PARTS:
        (measure, takes), random = PARTS[part], np.random.default_rng(options.seed)
        results = {task.name: measure(task, random, options.draws) for task in tasks if takes(task)}
        means = np.array([[np.mean(values) for values in figures.values()] for figures in results.values()])
        rows = zip([*results, "mean"], [*means, means.mean(axis=0)], strict=True)
        cells = [[name, *(f"{value:.4g}" for value in row)] for name, row in rows]
        print(f"### {part}\n\n{table(['task', *next(iter(results.values()))], cells)}\n", flush=True)


if __name__ == "__main__":
    main()
