"""What a calibration method is: a fit that gives plain numbers, and a loader that turns them into a map."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from calibrd.data.sample import Calibrated, Floats, Groups, Kind, Sample, ScoreType

# Flat: numeric arrays, Python numbers and strings, and lists of strings. This is all that a blob can hold.
Params = dict[str, Any]
Map = Callable[[Any, Groups], Calibrated]  # takes scores shaped as in `Sample`
FoldFitter = Callable[[Sample, Iterable[Floats]], list[Map]]  # takes a fit's rows, and the weights that each fold sees


class Options(BaseModel):
    """A method's options. Used as it is by methods that have none."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Notice(NamedTuple):
    """A warning in a fit's answer."""

    code: str
    detail: str


@dataclass(frozen=True, slots=True)
class Fitted:
    """What a method's fit gives: the numbers for its `load`, and what the user is told.

    `fit_folds` does for all folds at once, and with less work, what a fit on each would. Its maps need answer only the
    sample's scores. They may owe something to all those scores, but nothing to a label that their fold does not see.
    """

    params: Params
    warnings: tuple[Notice, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)  # JSON for the user: a temperature, the chosen setting
    fit_folds: FoldFitter | None = None


@dataclass(frozen=True, slots=True)
class Method:
    """`fit` takes this method's `options`, and a sample whose weights are positive and act as counts.

    `load` runs once per process and version, so it does all the work that it can for the map that it returns.
    """

    name: str
    kind: Kind
    summary: str
    fit: Callable[[Sample, Any], Fitted]
    load: Callable[[Params, ScoreType], Map]
    options: type[Options] = Options
    guarantees: tuple[str, ...] = ()
    uses_groups: bool = False
    learns_unknown_class: bool = False
    tunes_itself: bool = False  # it learns from the rows how closely to follow them, so copies would mislead it
    transfer: Callable[[Sample, Any, Params], Fitted] | None = None  # replaces `fit`, given an earlier version's params


def nest(prefix: str, params: Params) -> Params:
    """Keeps one map's parameters inside another's flat dict."""
    return {f"{prefix}.{key}": value for key, value in params.items()}


def unnest(prefix: str, params: Params) -> Params:
    """The parameters that `nest` put under `prefix`."""
    return {key.removeprefix(f"{prefix}."): value for key, value in params.items() if key.startswith(f"{prefix}.")}
