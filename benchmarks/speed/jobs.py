"""Our own fits, with the options that every section times them with."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from benchmarks.speed.inputs import Shape
from calibrd.data.sample import Sample
from calibrd.fitting.pipeline import fit_params, parse_options
from calibrd.methods.method import Fitted, Method, Params
from calibrd.methods.table import find_method

_MEMBERS = {"binary": ["platt", "isotonic"], "multiclass": ["temperature", "irm"]}
# One setting, as the rival fits one. Without options these two search a whole grid.
_ONE_SETTING = {"hkrr": {"alpha": 0.02}, "hjz": {"learner": "hedge", "adversary": "best_response", "decay": 0.9}}


def our_fit(method: Method, sample: Sample) -> Callable[[], Fitted]:
    """The bare fit, which is what the libraries offer: no checks of the data and no held-out validation."""
    source = _source(sample.scores.shape[1]) if method.transfer else None
    return partial(fit_params, sample, method, parse_options(method, _options(method)), source)


def _options(method: Method) -> dict[str, Any]:
    if method.name in ("ensemble", "compose"):
        return {"methods": _MEMBERS[method.kind]}
    return {"from_version": 1} if method.transfer else _ONE_SETTING.get(method.name, {})


@cache
def _source(classes: int) -> Params:
    return our_fit(find_method("ccac_s", "multiclass"), Shape(1_000, classes).sample(seed=2))().params
