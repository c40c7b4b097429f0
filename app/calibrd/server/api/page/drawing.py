"""What the chart template draws. Positions are percentages of the plot from its top left, so that it takes any size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from calibrd.server.api.page.scales import Scale
from calibrd.server.store.history import Alarm

Style = Literal["served", "raw", "other", "floor", "ideal", "target"]
Point = tuple[float, float]

_NARROWEST_BAND = 1.0


class Dot(NamedTuple):
    x: float
    y: float
    tooltip: str
    interval: tuple[float, float] | None = None  # its two ends' y


class Trace(NamedTuple):
    style: Style
    legend: str
    path: str
    dots: Sequence[Dot] = ()


class Marker(NamedTuple):
    """A change of the live version."""

    x: float
    label: str
    tooltip: str


class Table(NamedTuple):
    """A chart's numbers, for those who cannot hover or cannot see it."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


class Band(NamedTuple):
    """A stretch of time during which an alarm was on."""

    x: float
    width: float


@dataclass(frozen=True)
class Frame:
    x: Scale
    y: Scale

    def dot(self, x: float, y: float, tooltip: str, interval: tuple[float, float] | None = None) -> Dot:
        ends = None if interval is None else (self.down(interval[0]), self.down(interval[1]))
        return Dot(self.x.at(x), self.down(y), tooltip, ends)

    def path(self, *runs: Iterable[Point]) -> str:
        """A line through each run of points."""
        return "".join("M" + "L".join(f"{self.x.at(x)} {self.down(y)}" for x, y in run) for run in runs)

    def level(self, y: float) -> str:
        return self.path([(self.x.low, y), (self.x.high, y)])

    def down(self, y: float) -> float:
        return round(100 - self.y.at(y), 2)


@dataclass(frozen=True)
class Chart:
    frame: Frame
    traces: Sequence[Trace]  # the last is drawn on top
    tables: Sequence[Table]
    markers: Sequence[Marker] = ()
    bands: Sequence[Band] = ()


def bands_of(alarms: Iterable[Alarm], axis: Scale, now: int) -> list[Band]:
    """Even the shortest alarm gets a band that can be seen."""
    spans = [(alarm.start, alarm.end or now) for alarm in alarms]
    ends = [(axis.at(start), axis.at(end)) for start, end in spans if start <= axis.high and end >= axis.low]
    return [
        Band(min(left, 100 - _NARROWEST_BAND), max(round(right - left, 2), _NARROWEST_BAND)) for left, right in ends
    ]
