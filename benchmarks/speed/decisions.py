"""Learning and applying decisions, and the figures that need no labels.

No map is fitted while the clock runs, but ours is applied, where MAPIE and NannyML take the scores as they are.
"""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

import calibrd
from benchmarks import decision_rivals as rivals
from benchmarks.speed.inputs import TRAINING_ROWS, Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.timing import Call, race
from calibrd.data.sample import Sample
from calibrd.decisions.learning import Evidence, learn_decision
from calibrd.decisions.rates import Weights
from calibrd.decisions.rules import Costs, Rule
from calibrd.decisions.versions import complete_fit

LARGEST_ROWS = 10**6
MULTICLASS = (Shape(1_000, 10), Shape(10_000, 10), Shape(10_000, 100))
COSTS = Costs(false_positive=1, false_negative=20)

Cases = Iterator[tuple[str, str, Call, dict[str, Call]]]  # a table, a case, our call and the rivals'


def measure(plan: Plan) -> Iterator[Result]:
    shapes = [*(Shape(rows) for rows in plan.sizes if rows <= LARGEST_ROWS), *filter(plan.fits, MULTICLASS)]
    parts = {
        "learn": _learning,
        "apply": _applying,
        "adjust": _adjusting,
        "expected": _expecting,
        "compare": _comparing,
    }
    for name, part in parts.items():
        for shape in shapes if plan.wants(name) else ():
            for table, case, ours, theirs in part(shape.sample(seed=1), Shape(TRAINING_ROWS, shape.classes)):
                if shape == shapes[0] or shape == MULTICLASS[0]:  # each imports some of what it needs on first use
                    for call in (ours, *theirs.values()):
                        call()
                yield Result(table, case, str(shape), *race(ours, theirs), speedup=2)


@cache
def _fitted(training: Shape, **decision: float) -> calibrd.Calibrator:
    sample = training.sample()
    return calibrd.fit(sample.scores, sample.labels, decision=decision or None)


def _learning(sample: Sample, training: Shape) -> Cases:
    """The threshold alone is what a rival finds. A fit also measures it, and keeps a summary of the rows."""
    calibrator = _fitted(training)
    evidence = Evidence(calibrator.apply(sample.scores, {}), sample.labels, Weights.of(sample))
    for rule, theirs in _rules(sample):
        yield "Finding a threshold", f"`{rule.name}`", partial(learn_decision, rule, evidence), theirs
        whole = partial(complete_fit, calibrator.params, sample, rule)
        yield "All of a fit that follows its map", f"`{rule.name}`", whole, theirs


def _rules(sample: Sample) -> list[tuple[Rule, dict[str, Call]]]:
    probabilities, labels = rivals.claimed(sample), sample.labels
    if sample.kind == "multiclass":
        is_right = probabilities.argmax(axis=1) == labels
        return [
            (
                Rule(error_rate=0.1),
                {"MAPIE": partial(rivals.mapie_threshold, probabilities.max(axis=1), is_right, 0.9)},
            ),
            # MAPIE finds its quantile only when it is first asked for a set.
            (Rule(coverage=0.9), {"MAPIE": lambda: rivals.mapie_conformal(sample, 0.9)(sample.take(slice(1)))}),
        ]

    def gain(truth: np.ndarray, decided: np.ndarray) -> float:
        return -COSTS.false_positive * (decided > truth).sum() - COSTS.false_negative * (decided < truth).sum()

    model, mapie = rivals.Given().fit(probabilities, labels), partial(rivals.mapie_threshold, sample.scores, labels)
    tuned = TunedThresholdClassifierCV(model, scoring=make_scorer(gain), cv="prefit", refit=False)
    return [
        (Rule(precision=0.7), {"MAPIE": partial(mapie, 0.7)}),
        (Rule(recall=0.8), {"MAPIE": partial(mapie, 0.8, "recall")}),
        (Rule(false_positive_rate=0.2), {"MAPIE": partial(mapie, 0.2, "fpr")}),
        (Rule(costs=COSTS), {"`TunedThresholdClassifierCV`": partial(tuned.fit, probabilities, labels)}),
        (Rule(top_share=0.05), {}),
    ]


def _applying(sample: Sample, training: Shape) -> Cases:
    known = training.sample()
    if sample.kind == "multiclass":
        ours, theirs = _fitted(training, coverage=0.9), {"MAPIE": partial(rivals.mapie_conformal(known, 0.9), sample)}
    else:
        ours, isotonic = _fitted(training, precision=0.7), _isotonic(known)
        fixed = FixedThresholdClassifier(rivals.Given(), threshold=0.6).fit(rivals.claimed(known), known.labels)

        def by_scikit_learn() -> np.ndarray:
            positive = isotonic.predict(sample.scores)
            return fixed.predict(np.column_stack([1 - positive, positive]))

        theirs = {"scikit-learn's isotonic and `FixedThresholdClassifier`": by_scikit_learn}
    case = "sets" if sample.kind == "multiclass" else "a threshold"
    yield "`Calibrator.calibrate` with a decision", case, partial(ours.calibrate, sample.scores), theirs


def _adjusting(sample: Sample, training: Shape) -> Cases:
    theirs = {"BCTS with EM": partial(_bcts(training), sample)}
    yield "Without labels", "`adjust`", partial(calibrd.adjust, _fitted(training), sample.scores), theirs


def _expecting(sample: Sample, training: Shape) -> Cases:
    theirs = {"NannyML": partial(rivals.nannyml_accuracies(training.sample(), len(sample)), sample)}
    yield "Without labels", "`evaluate`", partial(calibrd.evaluate, sample.scores, calibrator=_fitted(training)), theirs


def _comparing(sample: Sample, training: Shape) -> Cases:
    if sample.kind == "multiclass":
        return
    old, known = _fitted(training), training.sample()
    maps = _isotonic(known), _isotonic(known.take(slice(TRAINING_ROWS // 2)))

    def by_hand() -> tuple[float, ...]:
        before, after = (isotonic.predict(sample.scores) for isotonic in maps)
        moves, was, now = np.abs(after - before), before >= 0.5, after >= 0.5
        return was.mean(), now.mean(), (was != now).mean(), moves.mean(), moves.max()

    ours = partial(calibrd.compare, old, calibrd.adjust(old, odds_ratio=2), sample.scores)
    yield "Without labels", "`compare`", ours, {"scikit-learn's isotonic and numpy": by_hand}


@cache
def _bcts(training: Shape) -> Call:
    return rivals.bcts_with_em(training.sample())


def _isotonic(sample: Sample) -> IsotonicRegression:
    return IsotonicRegression(out_of_bounds="clip").fit(sample.scores, sample.labels)
