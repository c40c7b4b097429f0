"""Check pairs: rows with a version's answers to them, by which a reader proves that it has the same map."""

from itertools import islice
from typing import Any

import msgspec
import numpy as np

from calibrd.clock import DAY
from calibrd.corrections import Correction
from calibrd.data.sample import Attribute, Calibrated, Floats, Groups
from calibrd.data.scores import conform
from calibrd.data.signature import Signature
from calibrd.decisions.decision import Decision
from calibrd.exports.table import as_sent
from calibrd.maps import is_seasonal, load_map
from calibrd.methods.method import Params
from calibrd.methods.table import find_method
from calibrd.numerics.links import sigmoid

BINARY_ROWS, MULTICLASS_ROWS = 64, 16
# Another processor may round a matrix product differently. The export's digest vouches for the numbers themselves.
TOLERANCE, FLOAT32_TOLERANCE = 1e-6, 1e-3


class Checks(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    """Shaped as a request to /calibrate and its answer. A binary model has only its positive class's column."""

    scores: list[float | list[float]]
    probabilities: list[float | list[float]]
    groups: dict[str, list[str]] = {}
    timestamps: list[int] | None = None


def make_checks(params: Params, signature: Signature, curve: list[dict[str, float]]) -> Checks:
    """`curve` shows where a binary version's scores lie."""
    random = np.random.default_rng(0)
    if signature.class_count is None:
        log_odds = np.linspace(-8, 8, BINARY_ROWS // 2)
        spread = sigmoid(log_odds) if signature.score_type == "probability" else log_odds
        usual = np.array([point["score"] for point in curve])
        scores = np.union1d(spread, usual[:: len(usual) // (BINARY_ROWS // 2) + 1])
    else:
        sharpness = np.geomspace(0.5, 8, MULTICLASS_ROWS)[:, None]
        scores = random.normal(size=(MULTICLASS_ROWS, signature.class_count)) * sharpness
        if signature.score_type == "probability":
            scores = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    groups = {
        name: [values[place] for place in random.integers(len(values), size=len(scores))]
        for name, values in _group_values(params).items()
    }
    times = random.integers(7 * DAY, size=len(scores)) + 20_000 * DAY if is_seasonal(params) else None
    checks = Checks(as_sent(scores, signature).tolist(), [], groups, None if times is None else times.tolist())
    checks.probabilities = answer_to(checks, params, signature).probabilities.tolist()
    return checks


def answer_to(checks: Checks, params: Params, signature: Signature) -> Calibrated:
    groups: Groups = {name: _attribute(values) for name, values in checks.groups.items()}
    times = None if checks.timestamps is None else np.array(checks.timestamps)
    answer = load_map(params)(conform(np.array(checks.scores), signature, "checks.scores"), groups, times)
    decision = Decision.load(params)
    return answer if decision is None else decision.apply(answer)


def first_mismatch(answers: Floats, claimed: Any, params: Params) -> int | None:
    """The first row on which a map's answers are not the `claimed` ones, or are not probabilities."""
    claimed = np.array(claimed, dtype=np.float64)
    if claimed.shape != answers.shape:
        return 0
    in_float32 = any(key.endswith("precision") and value == "float32" for key, value in params.items())
    tolerance = FLOAT32_TOLERANCE if in_float32 else TOLERANCE
    agrees = np.isclose(answers, claimed, rtol=tolerance, atol=1e-300) & (answers >= 0) & (answers <= 1)
    wrong = np.flatnonzero(~agrees.reshape(len(agrees), -1).all(axis=1))
    return int(wrong[0]) if len(wrong) else None


def _group_values(params: Params) -> dict[str, list[str]]:
    values = {name: list(offsets) for name, offsets in Correction.from_params(params).groups.items()}
    if find_method(params["method"], params["kind"]).uses_groups:
        known = iter(params["values"])
        sizes = zip(params["attributes"], params["value_counts"].tolist(), strict=True)
        values |= {name: list(islice(known, size)) for name, size in sizes}
    return {name: known or ["none"] for name, known in values.items()}


def _attribute(column: list[str]) -> Attribute:
    codes = {value: code for code, value in enumerate(dict.fromkeys(column))}
    return Attribute(tuple(codes), np.array([codes[value] for value in column]))
