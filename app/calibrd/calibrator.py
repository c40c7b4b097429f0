"""A fitted calibrator: what `calibrd.fit` returns, and what the service stores and serves as a version."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

from calibrd.answers import Answer
from calibrd.blob import checksum, read_blob, write_blob
from calibrd.data.batch import Batch, locate
from calibrd.data.conform import conform_scores, infer_signature, to_sample
from calibrd.data.forms import FitForm, Form
from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Sample
from calibrd.data.signature import Signature
from calibrd.errors import BadData, Conflict
from calibrd.fitting.pipeline import fit_calibrator
from calibrd.maps import load_map
from calibrd.methods.method import Params
from calibrd.methods.table import find_method
from calibrd.metrics.score_shift import reference_of

_NO_FINDINGS: dict[str, Any] = {
    "options": {},
    "model": None,
    "rows": None,
    "fitted_through": None,
    "validation": None,
    "warnings": [],
    "details": {},
    "curve": [],
    "decision": None,
    "score_reference": None,
}


class Calibrator:
    """A map from scores to probabilities. It never changes, and its flat `params` are the whole of it."""

    options: Answer
    model: str | None
    rows: int
    fitted_through: int | None
    validation: Answer | None
    warnings: list[Answer]
    details: Answer
    curve: list[Answer]
    decision: Answer | None
    score_reference: dict[str, Any]

    def __init__(self, params: Params, signature: Signature | None = None) -> None:
        self.params = params
        self.method: str = params["method"]
        self._map = load_map(params)
        if signature is None:
            stored = json.loads(params["signature"])
            signature = Signature(**{**stored, "classes": stored["classes"] and tuple(stored["classes"])})
        self.signature = signature

    @classmethod
    def from_params(cls, params: Params, signature: Signature | None = None) -> Self:
        return cls(params, signature)

    @classmethod
    def from_bytes(cls, data: bytes, signature: Signature | None = None) -> Self:
        return cls(read_blob(data, checksum(data)), signature)

    @classmethod
    def assemble(cls, params: Params, signature: Signature, findings: Mapping[str, Any]) -> Self:
        """From a map's own numbers, and what is known of it."""
        return cls({**params, "signature": json.dumps(asdict(signature)), "findings": json.dumps(findings)})

    def derive(self, params: Params, **findings: Any) -> Self:
        """A calibrator with this one's signature and findings, but for those given, and another map."""
        return self.assemble(params, self.signature, {**self.findings, **findings})

    def to_bytes(self) -> bytes:
        return write_blob(self.params)

    @cached_property
    def findings(self) -> Answer:
        """All that is known of the map, as JSON. Read on first use, since serving needs none of it."""
        findings: Answer = Answer.of(_NO_FINDINGS | json.loads(self.params.get("findings", "{}")))
        return findings

    def __getattr__(self, name: str) -> Any:
        if name not in _NO_FINDINGS:
            raise AttributeError(f"A Calibrator has no attribute {name!r}.")
        return self.findings[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.params, self.signature)

    def apply(self, scores: Floats, groups: Groups, times: Ints | None = None) -> Calibrated:
        """The answer for scores that `conform_scores` has passed."""
        return self._map(scores, groups)

    def apply_batch(self, form: Form, batch: Batch) -> tuple[Floats, Calibrated]:
        """The batch's scores as the map took them, and its answer."""
        infer_signature(form, batch, self.signature)
        assert batch.scores is not None
        try:
            scores = conform_scores(batch.scores, self.signature, "scores", batch.extent)
        except BadData as problem:
            raise locate(problem, batch.find_line) from None
        return scores, self.apply(scores, batch.groups, batch.timestamps)


def fit_batch(
    form: FitForm, batch: Batch, existing: Signature | None = None, source: Calibrator | None = None
) -> Calibrator:
    """`existing` is the signature that earlier fits fixed, and `source` the calibrator that a method starts from."""
    assert batch.scores is not None
    # A method that cannot take these scores is the request's own fault, whatever the calibrator has fixed.
    find_method(form.method, "binary" if batch.scores.ndim == 1 else "multiclass")
    signature = infer_signature(form, batch, existing)
    sample = to_sample(form, batch, signature)
    return fit_sample(sample, signature, form.method, form.options, source=source, model=form.model)


def fit_sample(
    sample: Sample,
    signature: Signature,
    method: str = "auto",
    options: Mapping[str, Any] | None = None,
    *,
    source: Calibrator | None = None,
    model: str | None = None,
) -> Calibrator:
    """Checks the sample, fits the method, and measures it on held-out rows."""
    if source and (source.signature.class_count, source.signature.classes) != (
        signature.class_count,
        signature.classes,
    ):
        detail = "The version to start from was fitted on other classes than these."
        raise Conflict("signature_mismatch", detail, "options.from_name")
    result = fit_calibrator(sample, method, options or {}, source.params if source else None)
    findings = {
        "options": result.options,
        "model": model,
        "rows": len(sample),
        "fitted_through": None if sample.times is None else int(sample.times.max()),
        "validation": result.validation,
        "warnings": [notice._asdict() for notice in result.warnings],
        "details": result.details,
        "curve": result.curve,
        "score_reference": reference_of(sample),
    }
    return Calibrator.assemble(result.params, signature, findings)
