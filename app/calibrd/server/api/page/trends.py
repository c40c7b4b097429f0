"""Figures over time, with the alarms and the changes of version that fell in it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple, Self

import sqlalchemy as sa

from calibrd.clock import DAY
from calibrd.metrics.figures import Figures
from calibrd.metrics.table import metric_names
from calibrd.server.api.page.drawing import Band, Chart, Frame, Marker, Point, Style, Table, Trace, bands_of
from calibrd.server.api.page.formats import as_ms, count, counted, day_or_hour, moment, number, percent
from calibrd.server.api.page.scales import PHONE_CHARACTERS, Scale, linear_scale, log_scale, time_scale
from calibrd.server.api.page.windows import Window
from calibrd.server.schemas.events import Event
from calibrd.server.services.maturity import mature_window
from calibrd.server.services.series import series
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.events import list_events
from calibrd.server.store.history import Alarm

_LEGENDS: dict[Style, str] = {"floor": "Noise floor", "raw": "Raw scores", "served": "Calibrated"}
_DECISION_CHARTS = ("precision", "recall", "error_rate", "set_coverage")  # and whichever figure the rule aims at
_AIMS = {"top_share": "selected", "coverage": "set_coverage"}  # rules that are not named as their figure is
_THIN = 0.25  # of the usual step's rows
_DWARFED = 10  # times the calibrated error


class Step(NamedTuple):
    start: int
    end: int
    figures: Figures


def trend_charts(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    window: Window,
    alarms: Sequence[Alarm],
    decision: Mapping[str, Any] | None,
    now: int,
) -> dict[str, Chart]:
    """By the name of their figure, for those that some step has."""
    _, mature_end = mature_window(calibrator, window.start, window.end, now)
    # Past the label delay, so that a promotion shows at once, unless that would leave little room for the data.
    axis_end = window.end if window.is_chosen else min(now + 1, window.end + window.length // 7)
    judged = served = _Trends.read(connection, calibrator, window.start, mature_end, axis_end, window, alarms, now)
    if calibrator.label_delay_ms:  # figures that need no labels do not wait for them
        end = window.end if window.is_chosen else now + 1
        start = window.start if end == axis_end else end - window.length
        served = _Trends.read(connection, calibrator, start, end, end, window, alarms, now)
    charts = {
        "ece": judged.error(),
        "observed_expected": judged.beside_raw("observed_expected", ("Ideal", 1)),
        "mean_probability": served.share("mean_probability", "Mean"),
    }
    aims = {_AIMS.get(rule, rule): target for rule, target in (decision or {}).items()}
    for name in metric_names("decision"):
        if name in (*_DECISION_CHARTS, "selected", *aims):
            target = ("Target", aims[name]) if name in aims else None
            charts[name] = (served if name == "selected" else judged).share(name, "Observed", target)
    charts |= {name: judged.beside_raw(name) for name in ("log_loss", "brier")}
    charts["coverage"] = judged.share("coverage", "Coverage", ("Least allowed", calibrator.min_coverage))
    return {name: chart for name, chart in charts.items() if chart}


@dataclass(frozen=True)
class _Trends:
    steps: list[Step]
    step_length: int
    axis: Scale
    markers: list[Marker]
    bands: list[Band]

    @classmethod
    def read(
        cls,
        connection: sa.Connection,
        calibrator: StoredCalibrator,
        start: int,
        end: int,
        axis_end: int,
        window: Window,
        alarms: Sequence[Alarm],
        now: int,
    ) -> Self:
        steps, length = [], window.step
        for point in series(connection, calibrator, now, start=start, end=end, step=length):
            begins = as_ms(point["time"])
            steps.append(Step(begins, min(begins + length - begins % min(length, DAY), end), point))
        if steps:
            # The window can cut its first and last step to a few rows, whose noise would dwarf the rest of the chart.
            fewest = _THIN * median(step.figures["predictions"] for step in steps)
            steps = [s for s in steps if s.end - s.start == length or s.figures["predictions"] >= fewest]
        switches = list_events(
            connection, calibrator, limit=None, start=start, end=axis_end, kinds=["promotion", "rollback"]
        )
        axis = time_scale(start, axis_end)
        return cls(steps, length, axis, _markers(switches, axis), bands_of(alarms, axis, now))

    def error(self) -> Chart | None:
        """On a log scale if the raw scores' error would flatten all else, as it does after undersampling."""
        fields: dict[Style, str] = {"floor": "ece_noise_floor", "raw": "raw_ece", "served": "ece"}
        dwarfed = sum((s.figures["raw_ece"] or 0) > _DWARFED * (s.figures["ece"] or 1) for s in self.steps)
        return self._chart(fields, log_scale if dwarfed > len(self.steps) / 2 else lambda ys: linear_scale([0, *ys]))

    def beside_raw(self, name: str, ideal: tuple[str, float] | None = None) -> Chart | None:
        return self._chart({"raw": f"raw_{name}", "served": name}, linear_scale, ideal)

    def share(self, name: str, legend: str, ideal: tuple[str, float] | None = None) -> Chart | None:
        return self._chart({"served": name}, lambda ys: linear_scale([0, *ys], percent), ideal, percent, legend)

    def _chart(
        self,
        fields: dict[Style, str],
        scale: Callable[[list[float]], Scale],
        ideal: tuple[str, float] | None = None,
        show: Callable[[float | None], str] = number,
        legend: str = _LEGENDS["served"],
    ) -> Chart | None:
        """None if no step has the figure."""
        known = {style: [s for s in self.steps if s.figures[field] is not None] for style, field in fields.items()}
        known = {style: steps for style, steps in known.items() if steps}
        if "served" not in known:
            return None
        values = [step.figures[fields[style]] for style, steps in known.items() for step in steps]
        frame, legends = (
            Frame(self.axis, scale([*values, ideal[1]] if ideal else values)),
            _LEGENDS | {"served": legend},
        )
        traces = [Trace("ideal", ideal[0], frame.level(ideal[1]))] if ideal else []
        traces += [_trace(frame, style, legends[style], steps, fields[style], show) for style, steps in known.items()]
        rows = [
            (
                day_or_hour(step.start, self.step_length),
                *(show(step.figures[fields[style]]) for style in reversed(known)),
                count(step.figures["rows"]),
            )
            for step in reversed(known["served"])
        ]
        table = Table(("From", *(legends[style] for style in reversed(known)), "Labels"), rows)
        return Chart(frame, traces, [table], self.markers, self.bands)


def _markers(switches: Iterable[Event], axis: Scale) -> list[Marker]:
    """One for each hundredth of the axis that has any. Where labels would overlap, the newest keeps its own."""
    newest = {round(axis.at(as_ms(event.time))): event for event in switches}
    markers, free_before = [], float("inf")
    for _, event in sorted(newest.items(), reverse=True):
        x, label = axis.at(as_ms(event.time)), f"v{event.version}"
        if has_room := x <= free_before:
            free_before = x - 100 * (len(label) + 1) / PHONE_CHARACTERS
        markers.append(Marker(x, label if has_room else "", f"{moment(event.time)}: {event.text}"))
    return markers


def _trace(
    frame: Frame, style: Style, legend: str, steps: list[Step], field: str, show: Callable[[float], str]
) -> Trace:
    """The line breaks where a step has no figure."""
    runs: list[list[Step]] = []
    for step in steps:
        if not runs or runs[-1][-1].end != step.start:
            runs.append([])
        runs[-1].append(step)

    def middle(step: Step) -> Point:
        return (step.start + step.end) / 2, step.figures[field]

    if style == "floor":  # an area, as wide as its steps
        sides = [((run[0].start, middle(run[0])[1]), (run[-1].end, middle(run[-1])[1])) for run in runs]
        outlines = [
            [(left[0], 0), left, *map(middle, run), right, (right[0], 0)]
            for run, (left, right) in zip(runs, sides, strict=True)
        ]
        return Trace(style, legend, frame.path(*outlines))
    dots = [
        frame.dot(
            *middle(s), f"From {moment(s.start)}: {show(s.figures[field])}, {counted(s.figures['rows'], 'label')}"
        )
        for s in steps
    ]
    return Trace(style, legend, frame.path(*(map(middle, run) for run in runs)), dots)
