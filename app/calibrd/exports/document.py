"""A whole version as JSON, and the checks that such a document must pass to be read back."""

import hashlib
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from calibrd.blob import ARRAY_TYPES
from calibrd.data.signature import Signature
from calibrd.decisions.decision import Decision
from calibrd.decisions.expected import expected_figures
from calibrd.decisions.reference import Reference
from calibrd.decisions.rules import rule_of
from calibrd.errors import BadData, Conflict, TooLarge
from calibrd.exports.checks import Checks, answer_to, first_mismatch, make_checks
from calibrd.exports.table import curve_of, tabulate, why_no_table
from calibrd.limits import MAX_INTEGER, Limits
from calibrd.methods.method import Params

MOST_CHECKS = 1_000
MOST_DIMENSIONS = 4
_DTYPES = sorted(np.dtype(code).name for code in ARRAY_TYPES)

Moment = Annotated[int, Meta(ge=0, lt=2**47)]  # epoch milliseconds, to beyond the year 6000


class Contents(NamedTuple):
    """All that makes a calibrator. `params` are the map's numbers."""

    params: Params
    signature: Signature
    findings: Mapping[str, Any]


class _Array(Struct, forbid_unknown_fields=True):
    """Its type is kept, since JSON does not tell 1.0 from 1. A single float has the shape []."""

    dtype: str
    shape: Annotated[list[Annotated[int, Meta(ge=0)]], Meta(max_length=MOST_DIMENSIONS)]
    values: list[int | float | bool]


class _Table(Struct, forbid_unknown_fields=True):
    scores: list[float]
    probabilities: list[float]


class _Document(Struct, forbid_unknown_fields=True, omit_defaults=True, kw_only=True):
    calibrd_export: Literal[1]  # the layout; raise it when an older release would misread a document
    name: str | None = None
    version: int | None = None
    signature: dict[str, Any]
    findings: dict[str, Any]
    params: dict[str, _Array | bool | int | str | list[str | int]]
    digest: str
    checks: Checks
    table: _Table | None = None


class _Notice(Struct):
    code: str
    detail: str


class _Point(Struct):
    score: float
    probability: float


class _Figures(Struct):
    log_loss: float | None
    brier: float | None
    ece: float | None


class _Validation(Struct):
    before: _Figures | None
    after: _Figures


class _ScoreReference(Struct):
    edges: list[float]
    shares: list[float]
    rows: Annotated[float, Meta(gt=0)]


class _Findings(Struct):
    """What the service reads of a version's findings. The others pass as they are."""

    options: dict[str, Any]
    model: str | None
    rows: Annotated[int, Meta(ge=0, le=MAX_INTEGER)] | None
    fitted_through: Moment | None
    validation: _Validation | None
    warnings: list[_Notice]
    details: dict[str, Any]
    curve: list[_Point]
    decision: dict[str, Any] | None
    score_reference: _ScoreReference | None
    adjusted_at: Moment | None = None


def to_json(contents: Contents, *, with_table: bool = True, source: tuple[str, int] | None = None) -> bytes:
    params, signature, findings = contents
    table = None
    if with_table:
        with suppress(Conflict):  # the version is whole without one
            table = _Table(*(column.tolist() for column in tabulate(params, signature)))
    document = _Document(
        calibrd_export=1,
        signature=asdict(signature),
        findings=dict(findings),
        params={key: _written(value) for key, value in params.items() if key not in ("signature", "findings")},
        digest="",
        checks=make_checks(params, signature, findings["curve"]),
        table=table,
    )
    document.name, document.version = source or (None, None)
    document.digest = _digest(document, params)
    return msgspec.json.encode(document)


def from_json(data: bytes | bytearray | str, limits: Limits | None = None) -> Contents:
    """Refuses a document that is malformed, too large or altered, or whose map does not give its check pairs."""
    try:
        document = msgspec.json.decode(data, type=_Document)
        msgspec.convert(document.findings, _Findings)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise _bad(f"This is not a JSON export that this release can read: {str(error)[:200]}.") from None
    params = {key: _read(key, value) for key, value in document.params.items()}
    signature = _read_signature(document, params, limits or Limits())
    if not 0 < len(document.checks.scores) <= MOST_CHECKS:
        raise _bad(f"An export has 1 to {MOST_CHECKS:,} check pairs.", "checks")
    contents = Contents(params, signature, document.findings)
    try:
        with np.errstate(all="ignore"):
            _check_answers(document, contents)
        is_unchanged = document.digest == _digest(document, params)
    except (BadData, MemoryError):
        raise
    except Exception as error:  # numbers of the wrong shapes can make a map raise nearly anything
        raise _bad(f"Its parts do not make a version: {str(error)[:200]}.", "params") from error
    if not is_unchanged:
        raise _bad("It was changed after it was exported, as its digest shows. Export it again.", "digest")
    return contents


def _bad(detail: str, field: str | None = None) -> BadData:
    return BadData("bad_export", detail, field)


def _written(value: Any) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, np.ndarray | float):
        return list(value) if isinstance(value, tuple) else value
    array = np.asarray(value)
    return _Array(array.dtype.name, list(array.shape), array.ravel().tolist())


def _read(key: str, value: Any) -> Any:
    if not isinstance(value, _Array):
        return value
    field = f"params.{key[:64]}"
    if value.dtype not in _DTYPES:
        raise _bad(f"{field} has the dtype {value.dtype[:20]!r}, which is none of {', '.join(_DTYPES)}.", field)
    if math.prod(value.shape) != len(value.values):
        raise _bad(f"{field} has the shape {value.shape}, but {len(value.values):,} values.", field)
    try:
        with np.errstate(all="raise", under="ignore"):
            array = np.array(value.values, dtype=value.dtype).reshape(value.shape)
    except (ArithmeticError, ValueError):
        raise _bad(f"{field} does not fit an array of {value.dtype}.", field) from None
    return array if value.shape else array.item()


def _read_signature(document: _Document, params: Params, limits: Limits) -> Signature:
    try:
        signature = msgspec.convert(document.signature, Signature)
    except msgspec.ValidationError as error:
        raise _bad(f"Its signature is not valid: {str(error)[:200]}.", "signature") from None
    if (signature.class_count or 0) > limits.max_classes:
        detail = f"The export has {signature.class_count:,} classes; the limit is {limits.max_classes:,}."
        raise TooLarge("too_many_classes", detail, "signature")
    names_fit = signature.classes is None or len(signature.classes) == signature.sent_columns
    if not names_fit or (params.get("kind"), params.get("score_type")) != (signature.kind, signature.score_type):
        raise _bad("Its signature does not describe its map.", "signature")
    return signature


def _check_answers(document: _Document, contents: Contents) -> None:
    params, signature, findings = contents
    answer = answer_to(document.checks, params, signature)
    if (row := first_mismatch(answer.probabilities, document.checks.probabilities, params)) is not None:
        raise BadData("check_failed", f"The map does not give the probabilities of check pair {row}.", "checks", row)
    if (table := document.table) is not None:
        answers = None if why_no_table(params) else curve_of(params, signature)(np.array(table.scores))
        if answers is None or first_mismatch(answers, table.probabilities, params) is not None:
            raise BadData("check_failed", "The map does not give the probabilities in `table`.", "table")
    # What serving and reports will read of the decision and the reference must be readable, and agree.
    applied, shown = Decision.load(params), Decision.of(findings["decision"])
    rule_of(findings["decision"])
    expected_figures(answer, None, applied, Reference.load(params))
    if not np.array_equal(-1 if applied is None else applied.threshold, -1 if shown is None else shown.threshold):
        raise _bad("Its decision's threshold is not the one in its params.", "findings.decision")


def _digest(document: _Document, params: Params) -> str:
    """Of what it means, so that it outlasts tools that reorder keys or write 1.0 as 1."""
    meaning = [_canonical(part) for part in (document.signature, document.findings)]
    meaning.append({key: _canonical(params[key]) for key in document.params})
    return hashlib.sha256(msgspec.json.encode(meaning, order="sorted")).hexdigest()


def _canonical(value: Any) -> Any:
    if isinstance(value, (float, int)):
        return float(value) + 0.0  # adding 0 turns −0 into 0
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonical(item) for item in value]
    if isinstance(value, np.ndarray):
        numbers = (value.astype(np.float64) + 0.0).astype("<f8")
        return [value.dtype.name, value.shape, hashlib.sha256(numbers.tobytes()).hexdigest()]
    return value if value is None or isinstance(value, str) else float(value) + 0.0
