"""Every method's fit and apply, in this process, beside the libraries that offer it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from benchmarks.speed.inputs import FEW_GROUPS, IMAGENET, MULTICLASS, Shape
from benchmarks.speed.jobs import our_fit
from benchmarks.speed.plan import TARGET_ROWS, Plan
from benchmarks.speed.results import Result, amount
from benchmarks.speed.rival_methods import RIVALS, Rival
from benchmarks.speed.timing import race
from calibrd.data.sample import Sample
from calibrd.maps import load_map
from calibrd.methods.method import Method, Params
from calibrd.methods.table import METHODS

GROUP_SPEEDUPS = {"hkrr": 20, "hjz": 20, "multicalibrate": 10}
FITTED_ROWS = 10_000  # a map is fitted on at most these before its apply is timed


def measure(plan: Plan) -> Iterator[Result]:
    shapes = [*map(Shape, plan.sizes), *(shape for shape in (*MULTICLASS, FEW_GROUPS) if plan.fits(shape))]
    samples = {shape: shape.sample() for shape in shapes}
    for method in METHODS:
        if plan.wants(method.name):
            yield from _method(method, {shape: samples[shape] for shape in shapes if _suits(method, shape)})


def _suits(method: Method, shape: Shape) -> bool:
    return (method.kind == "multiclass", method.uses_groups) == (bool(shape.classes), bool(shape.attributes))


def _method(method: Method, samples: dict[Shape, Sample]) -> Iterator[Result]:
    family = "with groups" if method.uses_groups else method.kind
    rivals = RIVALS.get((method.kind, method.name), [])
    if samples:
        _warm_up(method, rivals, next(iter(samples)))
    for shape, sample in samples.items():
        has_target = shape.rows in TARGET_ROWS or family != "binary"
        speedup = GROUP_SPEEDUPS.get(method.name, 2)
        fits, fit = [], our_fit(method, sample)
        theirs = {rival.library: partial(rival.fit, *rival.convert(sample)) for rival in rivals}
        times = race(lambda: fits.append(fit()), theirs, speedup)  # noqa: B023
        yield Result(f"Fit, {family}", f"`{method.name}`", str(shape), *times, speedup=speedup if has_target else None)
        if family == "multiclass":
            yield from _multiclass_applies(method, [] if shape == IMAGENET else rivals, shape, fits[0].params)
            continue
        theirs = {rival.library: _their_apply(rival, sample) for rival in rivals}
        times = race(partial(load_map(fits[0].params), sample.scores, sample.groups), theirs)
        yield Result(f"Apply, {family}", f"`{method.name}`", str(shape), *times)


def _multiclass_applies(method: Method, rivals: list[Rival], shape: Shape, params: Params) -> Iterator[Result]:
    """Everyone is given the same float64 scores. What the first rival takes in float32 is noted beside that.

    `params` were fitted on the logits. The map costs the same on any scores, so it serves their softmax too.
    """
    logits = shape.sample()
    for score_type, scores in (("logit", logits.scores), ("probability", softmax(logits.scores, axis=1))):
        narrow = replace(logits, scores=scores, score_type=score_type)
        sample = replace(narrow, scores=scores.astype(np.float64))
        theirs = {rival.library: _their_apply(rival, sample) for rival in rivals}
        in_float32 = {f"{rival.library} in float32": _their_apply(rival, narrow) for rival in rivals[:1]}
        ours = partial(load_map(params | {"score_type": score_type}), sample.scores, {})
        seconds, readings = race(ours, theirs | in_float32)
        note = "".join(f"{name} {amount(readings.pop(name).value)}" for name in in_float32)
        case = f"`{method.name}` of {'logits' if score_type == 'logit' else 'probabilities'}"
        yield Result("Apply, multiclass", case, str(shape), seconds, readings, speedup=1, note=note)


def _their_apply(rival: Rival, sample: Sample) -> partial[object]:
    model = rival.fit(*rival.convert(sample.take(slice(FITTED_ROWS))))
    return partial(rival.apply, model, *rival.convert(sample))


def _warm_up(method: Method, rivals: list[Rival], shape: Shape) -> None:
    """Keeps late imports and other first-call costs off the clock."""
    sample = shape._replace(rows=500, classes=min(shape.classes, 10)).sample()
    our_fit(method, sample)()
    for rival in rivals:
        _their_apply(rival, sample)()
