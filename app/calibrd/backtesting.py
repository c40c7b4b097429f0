"""`calibrd.backtest`: reads its arguments as the service would, and replays the loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from calibrd.calibrator import Calibrator
from calibrd.clock import Duration, duration_ms
from calibrd.cron import check_cron, check_timezone
from calibrd.data.arrays import read_arrays
from calibrd.data.conform import infer_signature, to_sample
from calibrd.data.forms import Form
from calibrd.data.sample import Sample
from calibrd.data.signature import Label, SentScoreType
from calibrd.decisions.rules import parse_rule
from calibrd.drift.backtest import Progress, Schedule, replay
from calibrd.drift.backtest_result import Backtest
from calibrd.drift.refit import Policy, Promote
from calibrd.errors import BadData
from calibrd.fits import fit_sample
from calibrd.formats.calls import Column, checked_headers, read_call
from calibrd.methods.table import METHODS

Zone = Annotated[str, AfterValidator(check_timezone)]


class BacktestForm(Form, frozen=True, kw_only=True):
    required_columns = ("scores", "labels", "timestamps")
    optional_columns = ("weights", "groups", "clusters", "excluded")
    unused_columns = ("ids", "probabilities")
    labels_may_be_missing = True

    method: str = "auto"
    options: dict[str, Any] | None = None
    decision: dict[str, Any] | None = None


class _StartForm(Form, frozen=True, kw_only=True):
    required_columns = ("timestamps",)


class _Settings(BaseModel):
    model_config = ConfigDict(strict=True)

    cron: Annotated[str, AfterValidator(check_cron)]
    timezone: Zone
    window: Duration | None
    promote: Promote
    label_delay: Duration
    missing_label: Literal["ignore", "negative"]
    min_coverage: float = Field(ge=0, le=1)
    seasonal: Zone | None

    @field_validator("window", "label_delay", mode="before")
    @classmethod
    def _spell(cls, value: Any) -> Any:
        return TypeAdapter(timedelta).dump_python(value, mode="json") if isinstance(value, timedelta) else value


def backtest(
    scores: Column,
    labels: Column = None,
    timestamps: Column = None,
    *,
    start: datetime | date | str | int,
    cron: str = "0 0 * * *",
    timezone: str = "UTC",
    method: str = "auto",
    options: Mapping[str, Any] | None = None,
    window: str | timedelta | None = None,
    promote: Promote = "if_better",
    label_delay: str | timedelta = "PT0S",
    missing_label: Literal["ignore", "negative"] = "ignore",
    min_coverage: float = 0.8,
    seasonal: str | None = None,
    weights: Column = None,
    groups: Column = None,
    clusters: Column = None,
    excluded: Column = None,
    score_type: SentScoreType | None = None,
    positive_label: Label | None = None,
    classes: Sequence[Label] | None = None,
    decision: Mapping[str, Any] | None = None,
    progress: Progress | None = None,
    **headers: str | Sequence[str],
) -> Backtest:
    """Shows what the service's loop would have served, on rows from the past.

    It fits on the rows before `start`, and then runs the service's own refit on a schedule. No fit or refit sees a
    label before `label_delay` has passed.

    Parameters
    ----------
    scores, labels : array-like
        As in `fit`; `scores` may be a whole table. A label may be blank if it never came.
    timestamps : array-like of shape (n,)
        When each row was scored, in any order.
    start : datetime, date, ISO 8601 text or epoch milliseconds
        When serving begins.
    cron, timezone : str, default="0 0 * * *" and "UTC"
        When refits run.
    method, options
        Of the first fit, as in `fit`. The refits follow the drift from there.
    window : ISO 8601 duration or timedelta, optional
        How far back a refit looks. By default 120 days, or 30 unless `promote` is `if_better`.
    promote : {"if_better", "always", "never"}, default="if_better"
        `always` fits the method afresh on the whole window each time.
    label_delay : ISO 8601 duration or timedelta, default="PT0S"
        How long after its row a label comes.
    missing_label : {"ignore", "negative"}, default="ignore"
        Whether a blank label counts as 0.
    min_coverage : float, default=0.8
        A refit is skipped if fewer of the rows have a label.
    seasonal : str, optional
        A time zone, in which refits learn offsets by hour of the day and weekday.
    excluded : array-like of shape (n,), optional
        True where the outcome will never be known.
    weights, groups, clusters, score_type, positive_label, classes, decision, **headers
        As in `fit`. Weights are sampling weights.
    progress : callable, optional
        Called after each refit with the number of rows served so far, and the number to serve.

    Returns
    -------
    Backtest

    Raises
    ------
    BadData
        If an argument is wrong, or the rows before `start` cannot be fitted.

    Examples
    --------
    The odds of an event triple on the 20th day.

    >>> import numpy as np, calibrd
    >>> random, day = np.random.default_rng(0), np.arange(30_000) // 1_000
    >>> odds = np.exp(random.normal(-1, 1, len(day)))
    >>> labels = random.random(len(day)) < 1 - 1 / (1 + odds * np.where(day < 20, 1, 3))
    >>> times = np.datetime64("2026-01-01") + day
    >>> result = calibrd.backtest(odds / (1 + odds), labels, times, start="2026-01-11")
    >>> result.summary.loop.log_loss < result.summary.never_refitted.log_loss - 0.04
    True
    """
    settings = _checked_settings(
        cron=cron,
        timezone=timezone,
        window=window,
        promote=promote,
        label_delay=label_delay,
        missing_label=missing_label,
        min_coverage=min_coverage,
        seasonal=seasonal,
    )
    schedule = Schedule(_read_start(start), settings.cron, settings.timezone, settings.missing_label == "negative")
    policy = Policy(
        window=duration_ms(settings.window) if settings.window else None,
        promote=settings.promote,
        label_delay=duration_ms(settings.label_delay),
        min_coverage=settings.min_coverage,
        seasonal=settings.seasonal,
    )
    if policy.window == 0:
        raise BadData("bad_value", "`window` must be longer than zero.", "window")
    columns = {"scores": scores, "labels": labels, "timestamps": timestamps, "weights": weights}
    columns |= {"groups": groups, "clusters": clusters, "excluded": excluded}
    fields: dict[str, Any] = {"method": method, "options": options, "decision": decision, "score_type": score_type}
    fields |= {"positive_label": positive_label, "classes": classes}
    form, batch = read_call(BacktestForm, columns, fields | checked_headers(headers))
    signature = infer_signature(form, batch, None, [known.kind for known in METHODS if known.name == form.method])
    if schedule.silence_is_negative and not signature.traits.has_event:
        raise BadData("wrong_kind", "`missing_label` can be negative only for binary scores.", "missing_label")
    rule = parse_rule(form.decision, signature.kind)

    def fit(rows: Sample) -> Calibrator:
        return fit_sample(rows, signature, form.method, form.options, rule=rule).calibrator

    result = replay(to_sample(form, batch, signature), fit, policy, schedule, progress)
    if batch.columns is None:
        return result
    return replace(result, summary=type(result.summary).of({**result.summary, "columns": batch.columns}))


def _checked_settings(**given: Any) -> _Settings:
    try:
        return _Settings(**given)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name, demand = str(error["loc"][0]), error["msg"].removeprefix("Value error, ").replace("Input should", "must")
        raise BadData("bad_value", f"`{name}` {demand}, but it is {str(given[name])[:64]!r}.", name) from None


def _read_start(start: Any) -> int:
    """It is spelt as any timestamp is."""
    try:
        times = read_arrays(_StartForm(), timestamps=[start]).timestamps
    except BadData:
        detail = f"`start` must be a time such as 2026-03-01 or 2026-03-01T09:00:00Z, but it is {str(start)[:64]!r}."
        raise BadData("bad_time", detail, "start") from None
    assert times is not None
    return int(times[0])
