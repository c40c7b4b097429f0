"""One measurement, its target, and its row in a Markdown table."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

Unit = Literal["seconds", "bytes"]

HEADINGS = ("case", "size", "ours", "beside", "theirs", "ratio", "target", "met", "others")
_PREFIXES = {"seconds": {"s": 1, "ms": 1e-3, "µs": 1e-6}, "bytes": {"GB": 1e9, "MB": 1e6, "kB": 1e3}}


class Reading(NamedTuple):
    value: float
    cut_short: bool = False  # stopped at a time limit, so the true value is higher


@dataclass(frozen=True)
class Result:
    """At most one of the three targets is set."""

    table: str
    case: str
    size: str
    ours: float
    rivals: dict[str, Reading] = field(default_factory=dict)
    unit: Unit = "seconds"
    speedup: float | None = None  # over the fastest rival, at least
    multiple: float | None = None  # of the one entry in `rivals`, a smaller job of our own, at most
    ceiling: float | None = None
    note: str = ""
    growth: bool = False  # the ratio is as for `multiple`, but has no target

    @property
    def ranking(self) -> list[tuple[str, Reading]]:
        return sorted(self.rivals.items(), key=lambda rival: rival[1].value)

    @property
    def ratio(self) -> float | None:
        if not self.rivals:
            return None
        theirs = self.ranking[0][1].value
        return self.ours / theirs if self.multiple or self.growth else theirs / self.ours

    @property
    def met(self) -> bool | None:
        if self.ceiling:
            return self.ours <= self.ceiling
        if self.ratio is None:
            return None
        if self.multiple:
            return self.ratio <= self.multiple
        return self.ratio >= self.speedup if self.speedup else None

    def record(self) -> dict[str, Any]:
        rivals = {name: reading._asdict() for name, reading in self.rivals.items()}
        return asdict(self) | {"rivals": rivals, "ratio": self.ratio, "met": self.met}

    def cells(self) -> list[str]:
        comparison = ["", "", ""]
        if self.rivals:
            name, best = self.ranking[0]
            comparison = [name, self._reading(best), f"{'> ' * best.cut_short}{_rounded(self.ratio)}×"]
        others = [f"{name} {self._reading(reading)}" for name, reading in self.ranking[1:]]
        verdict = {True: "yes", False: "**no**", None: ""}[self.met]
        remarks = "; ".join(filter(None, [*others, self.note]))
        return [self.case, self.size, amount(self.ours, self.unit), *comparison, self._target(), verdict, remarks]

    def _reading(self, reading: Reading) -> str:
        return "> " * reading.cut_short + amount(reading.value, self.unit)

    def _target(self) -> str:
        if self.ceiling:
            return f"≤ {amount(self.ceiling, self.unit)}"
        if self.multiple:
            return f"≤ {self.multiple:g}×"
        return f"≥ {self.speedup:g}×" if self.speedup and self.rivals else ""


def amount(value: float, unit: Unit = "seconds") -> str:
    prefixes = _PREFIXES[unit]
    name = next((name for name, size in prefixes.items() if value >= size), min(prefixes, key=prefixes.__getitem__))
    return f"{_rounded(value / prefixes[name])} {name}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
