"""A fitted calibrator: what `calibrd.fit` returns, and what the service stores and serves as a version."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any, Self

from calibrd.answers import Answer
from calibrd.blob import checksum, read_blob, write_blob
from calibrd.data.batch import Batch
from calibrd.data.conform import conform_scores, infer_signature
from calibrd.data.forms import Form
from calibrd.data.sample import Calibrated, Floats, Groups, Ints
from calibrd.data.signature import Signature
from calibrd.decisions.decision import Decision
from calibrd.maps import load_map
from calibrd.methods.method import Params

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
        self.signature = signature or Signature(**json.loads(params["signature"]))
        self._map = load_map(params)
        self._decision = Decision.load(params)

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
        answer = self._map(scores, groups, times)
        return answer if self._decision is None else self._decision.apply(answer)

    def apply_batch(self, form: Form, batch: Batch) -> tuple[Floats, Calibrated]:
        """The batch's scores as the map took them, and its answer."""
        infer_signature(form, batch, self.signature)
        scores = conform_scores(batch, self.signature)
        return scores, self.apply(scores, batch.groups, batch.timestamps)
