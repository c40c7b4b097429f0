"""A fitted calibrator: what `calibrd.fit` returns, and what the service stores and serves as a version."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np

from calibrd import display
from calibrd.answers import Answer
from calibrd.blob import checksum, read_blob, write_blob
from calibrd.data.answers import answer_fields
from calibrd.data.arrays import read_arrays
from calibrd.data.batch import Batch
from calibrd.data.conform import conform_scores, infer_signature
from calibrd.data.forms import Form
from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Kind
from calibrd.data.signature import Signature
from calibrd.decisions.decision import Decision
from calibrd.errors import BadData
from calibrd.maps import is_seasonal, load_map
from calibrd.methods.grouped.catalogue import unseen_finder
from calibrd.methods.method import Params
from calibrd.outputs import replacing
from calibrd.plots import plot_curve, plot_reliability

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NO_FINDINGS: dict[str, Any] = {
    "options": {},
    "model": None,
    "rows": None,
    "fitted_through": None,
    "validation": None,
    "reliability": None,
    "warnings": [],
    "details": {},
    "curve": [],
    "decision": None,
    "score_reference": None,
}
_ANY_CLASS_COUNT = 0  # of a format 1 blob whose map, such as a temperature, does not show how many classes it had
_NUMBER_TYPES = frozenset({float, int, np.float64, np.float32})


class _ScoresForm(Form, frozen=True):
    required_columns = ("scores",)


_SCORES_FORM = _ScoresForm()


class Calibrator:
    """A map from a classifier's scores to probabilities. `calibrd.fit`, `calibrd.load` and `Client.load` make one.

    It never changes, it can be pickled and shared between threads, and it gives the numbers that the service gives.

    Attributes
    ----------
    method : str
        The method that fitted it, and `options`, those that it was given.
    kind : {"binary", "multiclass"}
    rows : int
        How many rows it was fitted on.
    validation : dict or None
        `log_loss`, `brier` and `ece`, `before` and `after` calibration, on held-out rows. None if they were too few.
    reliability : dict or None
        The reliability diagram's points on those rows, `before` and `after`.
    warnings : list of dict
        A `code` and a `detail` for each doubt about the fit.
    details : dict
        What the method found, such as a temperature.
    decision : dict or None
        The rule that the fit was given, its `threshold`, and what to expect of it.
    curve : list of dict
        Points of the map, to plot. Only `predict` and `export` are exact.
    model : str or None
        The upstream model that gave the scores.

    Examples
    --------
    >>> import calibrd
    >>> calibrator = calibrd.fit([0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1], method="platt")
    >>> calibrator
    <Calibrator: platt on 6 rows of binary probability scores>
    >>> calibrator.predict([0.2, 0.7]).shape
    (2,)
    """

    options: Answer
    model: str | None
    rows: int
    fitted_through: int | None
    validation: Answer | None
    reliability: Answer | None
    warnings: list[Answer]
    details: Answer
    curve: list[Answer]
    decision: Answer | None
    score_reference: dict[str, Any]

    def __init__(self, params: Params, signature: Signature | None = None) -> None:
        """`signature` is for params of format 1, which hold none."""
        self.params = params  # flat, and the whole of it: the map's numbers, with its signature and findings as JSON
        self.method: str = params["method"]
        self.signature = signature or _read_signature(params)
        self.kind: Kind = self.signature.kind
        self.find_unseen_groups = unseen_finder(params)  # None unless the map uses groups
        self._map = load_map(params)
        self._is_seasonal = is_seasonal(params)
        self._decision = Decision.load(params)

    def predict(self, scores: Any, *, groups: Any = None, timestamps: Any = None) -> Floats:
        """Turns scores into probabilities.

        Parameters
        ----------
        scores : array-like of shape (n,) or (n, K), or a single number
            As they were given to the fit. A data frame's columns are matched to the classes by name.
        groups : dict of array-likes or data frame, optional
            The attributes of a fit that used groups.
        timestamps : array-like of shape (n,), optional
            When each row is scored, by default now. Only a seasonal version reads them.

        Returns
        -------
        ndarray of the shape of `scores`
        """
        is_number = type(scores) in _NUMBER_TYPES
        column = np.array((scores,)) if is_number else scores
        batch = read_arrays(_SCORES_FORM, scores=column, groups=groups, timestamps=timestamps)
        probabilities = self.signature.as_answered(self._apply_as(self._signature_for(batch), batch)[1]).probabilities
        answer: Floats = probabilities[0] if is_number else probabilities
        return answer

    def calibrate(self, scores: Any, *, groups: Any = None, timestamps: Any = None) -> Answer:
        """As `predict`, with all else that the service's `/calibrate` answers.

        Returns
        -------
        dict
            `probabilities` and, where they apply, `predicted` and `confidence` (multiclass), `decisions` or `sets`
            (a fit with a `decision`), `lower` and `upper` (`venn_abers`), and `unseen_groups`.
        """
        batch = read_arrays(_SCORES_FORM, scores=scores, groups=groups, timestamps=timestamps)
        _, calibrated = self.apply_batch(_SCORES_FORM, batch)
        answer = Answer.of_columns(answer_fields(calibrated, self._signature_for(batch)))
        if self.find_unseen_groups and (unseen := self.find_unseen_groups(batch.groups)):
            answer["unseen_groups"] = unseen
        return answer

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draws the probability that each score becomes. It needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default a new figure's. Several calibrators can share one.
        label : str, optional
            For the legend; by default the method.

        Returns
        -------
        matplotlib.axes.Axes
        """
        if not self.curve:
            raise BadData("no_curve", "A blob of release 0.1.0 holds no curve. `Client.load` brings it along.")
        score_type, traits = self.signature.score_type, self.signature.traits
        return plot_curve(
            self.curve,
            label or self.method,
            ax,
            score_name=traits.score_axis.format(score_type),
            from_probabilities=traits.picks_class or score_type == "probability",
        )

    def plot_reliability(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the reliability diagram of the fit's held-out rows, before and after. It is otherwise as `plot`."""
        if self.reliability is None:
            raise BadData("no_validation", "This calibrator was not measured on held-out rows. Use `calibrd.evaluate`.")
        diagrams = {"raw scores": self.reliability.before, "calibrated": self.reliability.after}
        drawn = {label: bins for label, bins in diagrams.items() if bins}
        return plot_reliability(drawn, ax, top_label=self.signature.traits.judged == "top_label")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the service's blob, a joblib file of plain numbers, which `calibrd.load` opens."""
        with replacing(path) as file:
            file.write(self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return write_blob(self.params)

    @overload
    def export(self, format: Literal["json", "sql"] = "json", *, column: str = "score", table: bool = True) -> str: ...
    @overload
    def export(self, format: Literal["onnx"]) -> bytes: ...

    def export(self, format: str = "json", *, column: str = "score", table: bool = True) -> str | bytes:
        """The map in a form that other languages read.

        Parameters
        ----------
        format : {"json", "sql", "onnx"}, default="json"
            JSON holds any calibrator whole. The other two need a binary map of the score alone.
        column : str, default="score"
            The column that the SQL expression reads.
        table : bool, default=True
            Whether the JSON has the table that other languages interpolate in. calibrd itself does not need it.

        Returns
        -------
        str, or bytes for ONNX
        """
        from calibrd.exports.document import Contents
        from calibrd.exports.export import export

        if self.signature.class_count == _ANY_CLASS_COUNT:
            detail = "This blob of release 0.1.0 does not say how many classes it has. Export it from the service."
            raise BadData("unknown_class_count", detail)
        content = export(Contents(self.params, self.signature, self.findings), format, column=column, with_table=table)
        return content if format == "onnx" else content.decode()

    def __repr__(self) -> str:
        return f"<Calibrator: {display.describe_fit(self._described())}>"

    def __str__(self) -> str:
        return display.as_text(display.fit(self._described()))

    def _repr_html_(self) -> str:
        return display.as_html(display.fit(self._described()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.params, self.signature)

    def __getattr__(self, name: str) -> Any:
        if name not in _NO_FINDINGS:
            raise AttributeError(f"A Calibrator has no attribute {name!r}.")
        return self.findings[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *_NO_FINDINGS]

    # The rest is what the service, refits and adjustments build on.

    @classmethod
    def from_bytes(cls, data: bytes, signature: Signature | None = None) -> Self:
        """From what `to_bytes` gives."""
        return cls(read_blob(data, checksum(data)), signature)

    @classmethod
    def assemble(cls, params: Params, signature: Signature, findings: Mapping[str, Any]) -> Self:
        """From a map's own numbers, and what is known of it."""
        return cls({**params, "signature": json.dumps(asdict(signature)), "findings": json.dumps(findings)})

    def derive(self, params: Params, **findings: Any) -> Self:
        """A calibrator with another map, and with this one's signature and findings but for those given."""
        measured = {} if "validation" not in findings else {"reliability": None}  # the two describe one measurement
        return self.assemble(params, self.signature, {**self.findings, **measured, **findings})

    @cached_property
    def findings(self) -> Answer:
        """All that is known of the map, as JSON. It is read on first use, since serving needs none of it."""
        findings: Answer = Answer.of(_NO_FINDINGS | json.loads(self.params.get("findings", "{}")))
        return findings

    def apply(self, scores: Floats, groups: Groups, times: Ints | None = None) -> Calibrated:
        """The answer for scores that `conform_scores` has passed."""
        answer = self._map(scores, groups, times)
        return answer if self._decision is None else self._decision.apply(answer)

    def apply_batch(self, form: Form, batch: Batch) -> tuple[Floats, Calibrated]:
        """The batch's scores as the map took them, and its answer."""
        return self._apply_as(infer_signature(form, batch, self._signature_for(batch)), batch)

    def _apply_as(self, signature: Signature, batch: Batch) -> tuple[Floats, Calibrated]:
        scores = conform_scores(batch, signature)
        times = batch.certain_timestamps() if self._is_seasonal else None
        return scores, self.apply(scores, batch.groups, times)

    def _signature_for(self, batch: Batch) -> Signature:
        if self.signature.class_count != _ANY_CLASS_COUNT:
            return self.signature
        assert batch.scores is not None
        return replace(self.signature, class_count=max(batch.scores[0].size, 2))

    def _described(self) -> dict[str, Any]:
        return {**self.findings, "method": self.method, "kind": self.kind, "score_type": self.signature.sent_score_type}


def _read_signature(params: Params) -> Signature:
    if "signature" in params:
        return Signature(**json.loads(params["signature"]))
    return Signature(params["score_type"], None if params["kind"] == "binary" else _format_1_class_count(params))


def _format_1_class_count(params: Params) -> int:
    """Format 1 left the signature to the database, but a map that treats classes differently shows their number."""
    for key, value in params.items():
        match key.rpartition(".")[2]:
            case "classes":
                return int(value)
            case "intercepts":
                return int(value.shape[-1])
            case "layer_0":
                return int(value.shape[1])
            case "sizes" if len(value) > 1:
                return len(value)
    return _ANY_CLASS_COUNT
