"""Figures over time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from statistics import median
from typing import NamedTuple, Self

import sqlalchemy as sa

from calibrd.clock import DAY, to_ms
from calibrd.metrics.figures import Figures
from calibrd.server.api.page.drawing import Chart, Frame, Marker, Point, Style, Trace
from calibrd.server.api.page.formats import counted, moment, number, percent
from calibrd.server.api.page.periods import Period
from calibrd.server.api.page.scales import Scale, linear_scale, log_scale, time_scale
from calibrd.server.services.maturity import mature_window
from calibrd.server.services.series import series
from calibrd.server.store.calibrators import StoredCalibrator

_LEGENDS: dict[Style, str] = {"floor": "Noise floor", "raw": "Raw scores", "served": "Calibrated"}
_THIN = 0.25
_DWARFED = 10


class Step(NamedTuple):
    start: int
    end: int
    figures: Figures


@dataclass(frozen=True)
class Trends:
    start: int
    end: int
    steps: list[Step]
    axis: Scale

    @classmethod
    def read(cls, connection: sa.Connection, calibrator: StoredCalibrator, period: Period, now: int) -> Self:
        _, end = mature_window(calibrator, None, None, now)
        start = end - period.length
        steps = []
        for point in series(connection, calibrator, now, start=start, end=end, step=period.step):
            begins = to_ms(datetime.fromisoformat(point["time"]))
            steps.append(Step(begins, min(begins + period.step - begins % min(period.step, DAY), end), point))
        if steps:
            # The window can cut its first and last step to a few rows, whose noise would dwarf the rest of the chart.
            fewest = _THIN * median(step.figures["predictions"] for step in steps)
            steps = [s for s in steps if s.end - s.start == period.step or s.figures["predictions"] >= fewest]
        # Past the label delay, so that a promotion shows at once, unless that would leave little room for the data.
        axis_end = min(now + 1, end + period.length // 7)
        return cls(start, end, steps, time_scale(start, axis_end, period.tick_step))

    def error(self, markers: Sequence[Marker] = ()) -> Chart | None:
        """On a log scale if the raw scores' error would flatten all else, as it does after undersampling."""
        fields: dict[Style, str] = {"floor": "ece_noise_floor", "raw": "raw_ece", "served": "ece"}
        dwarfed = sum((s.figures["raw_ece"] or 0) > _DWARFED * (s.figures["ece"] or 1) for s in self.steps)
        if dwarfed > len(self.steps) / 2:
            return self._chart(fields, markers, scale=log_scale)
        return self._chart(fields, markers, scale=lambda values: linear_scale([0, *values]))

    def loss(self, name: str, markers: Sequence[Marker]) -> Chart | None:
        return self._chart({"raw": f"raw_{name}", "served": name}, markers)

    def observed_expected(self, markers: Sequence[Marker]) -> Chart | None:
        fields: dict[Style, str] = {"raw": "raw_observed_expected", "served": "observed_expected"}
        return self._chart(fields, markers, ideal=("Ideal", 1))

    def coverage(self, least: float, markers: Sequence[Marker]) -> Chart | None:
        return self._chart(
            {"served": "coverage"},
            markers,
            scale=lambda _: linear_scale([0, 1], percent),
            ideal=("Least allowed", least),
            show=percent,
        )

    def _chart(
        self,
        fields: dict[Style, str],
        markers: Sequence[Marker],
        *,
        scale: Callable[[list[float]], Scale] = linear_scale,
        ideal: tuple[str, float] | None = None,
        show: Callable[[float], str] = number,
    ) -> Chart | None:
        """None if no step has the figure."""
        known = {style: [s for s in self.steps if s.figures[field] is not None] for style, field in fields.items()}
        if not known["served"]:
            return None
        values = [step.figures[fields[style]] for style, steps in known.items() for step in steps]
        frame = Frame(self.axis, scale([*values, ideal[1]] if ideal else values))
        traces = []
        if ideal:
            traces.append(Trace("ideal", ideal[0], frame.path([(frame.x.low, ideal[1]), (frame.x.high, ideal[1])])))
        traces += [_trace(frame, style, steps, fields[style], show) for style, steps in known.items() if steps]
        return Chart(frame, traces, markers)


def _trace(frame: Frame, style: Style, steps: list[Step], field: str, show: Callable[[float], str]) -> Trace:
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
        return Trace(style, _LEGENDS[style], frame.path(*outlines))
    dots = [
        frame.dot(*middle(s), f"From {moment(s.start)}: {show(s.figures[field])}, {counted(s.figures['rows'], 'row')}")
        for s in steps
    ]
    return Trace(style, _LEGENDS[style], frame.path(*(map(middle, run) for run in runs)), dots)
