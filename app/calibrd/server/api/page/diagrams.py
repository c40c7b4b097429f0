"""The reliability diagram and the fitted curves."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Literal

import numpy as np

from calibrd.data.kind import TRAITS
from calibrd.metrics.figures import Figures
from calibrd.server.api.page.drawing import Chart, Frame, Style, Table, Trace
from calibrd.server.api.page.formats import count, number, percent
from calibrd.server.api.page.scales import RAREST, Scale, linear_scale, log_odds_scale
from calibrd.server.schemas.calibrators import Version

Axes = Literal["linear", "log-odds"]

_CORNER = 0.05
_TABLE_POINTS = 11


def suitable_axes(bins: Sequence[Figures], version: Version) -> Axes:
    """Log-odds if half of the points would crowd into a corner."""
    served = [row["mean_predicted"] for row in bins] or [point.probability for point in version.curve]
    return "linear" if not served or _CORNER < median(served) < 1 - _CORNER else "log-odds"


def reliability_diagram(served: Sequence[Figures], raw: Sequence[Figures] | None, axes: Axes) -> Chart:
    """From the bins of the calibrated probabilities, and of the raw scores unless those are margins."""
    sides: list[tuple[Style, str, Sequence[Figures]]] = [("served", "Calibrated", served)]
    if raw:
        sides.insert(0, ("raw", "Raw scores", raw))
    rows = [row for *_, bins in sides for row in bins]
    shown = [row[key] for row in rows for key in ("mean_predicted", "observed_high")]
    shown += [row["observed_rate"] for row in rows if row["observed_rate"]]
    scale = log_odds_scale(shown) if axes == "log-odds" else linear_scale([0, max(*shown, RAREST)], percent)
    frame = Frame(scale, scale)
    traces = [_diagonal(frame, "Perfect")]
    tables: list[Table] = []
    for style, legend, bins in sides:
        points = [(row["mean_predicted"], row["observed_rate"]) for row in bins]
        intervals = [(row["observed_low"], row["observed_high"]) for row in bins]
        numbers = [
            (percent(predicted), percent(observed), f"{percent(low)} to {percent(high)}", count(row["count"]))
            for (predicted, observed), (low, high), row in zip(points, intervals, bins, strict=True)
        ]
        dots = [
            frame.dot(*point, "{} predicted, {} observed ({}), rows: {}".format(*texts), interval)
            for point, texts, interval in zip(points, numbers, intervals, strict=True)
        ]
        traces.append(Trace(style, legend, frame.path(points), dots))
        tables.insert(0, Table((legend, "Observed", "95% interval", "Rows"), numbers))
    return Chart(frame, traces, tables)


def fitted_curves(version: Version, other: Version | None, axes: Axes) -> Chart:
    """One version's curve over another's, on axes that stay the same from version to version where they can."""
    shown: list[tuple[Style, Version]] = [("served", version)]
    if other and other.curve:
        shown.insert(0, ("other", other))
    curves = [[(point.score, point.probability) for point in each.curve] for _, each in shown]
    scores, probabilities = zip(*(point for curve in curves for point in curve), strict=True)
    # A multiclass curve starts from the top class's raw probability, which logits give too.
    from_probabilities = version.score_type not in (
        ("margin",) if TRAITS[version.kind].picks_class else ("margin", "logit")
    )
    if from_probabilities:
        scale = _fixed_scale(scores + probabilities, axes)
        frame = Frame(scale, scale)
        traces = [_diagonal(frame, "Unchanged")]
    else:
        frame, traces = Frame(linear_scale(scores), _fixed_scale(probabilities, axes)), []
    if isinstance(threshold := (version.decision or {}).get("threshold"), float):
        traces.append(Trace("target", "Threshold", frame.level(threshold)))
    for (style, each), curve in zip(shown, curves, strict=True):
        # Scores that are all alike leave no line to draw.
        dots = [frame.dot(*curve[0], percent(curve[0][1]))] if curve[0][0] == curve[-1][0] else []
        traces.append(Trace(style, f"Version {each.version}", frame.path(curve), dots))
    listed = np.unique(np.quantile([score for score, _ in curves[-1]], np.linspace(0, 1, _TABLE_POINTS)))
    columns = [map(percent, np.interp(listed, *np.transpose(curve)).tolist()) for curve in curves]
    rows = zip(map(percent if from_probabilities else number, listed.tolist()), *columns, strict=True)
    return Chart(frame, traces, [Table(("Raw score", *(f"Version {each.version}" for _, each in shown)), list(rows))])


def _fixed_scale(probabilities: Sequence[float], axes: Axes) -> Scale:
    """All of 0 to 1. Log-odds have no ends, so they go out to the next powers of ten."""
    if axes == "linear":
        return linear_scale([0, 1], percent)
    low, high = (
        10.0 ** math.floor(math.log10(max(gap, RAREST))) for gap in (min(probabilities), 1 - max(probabilities))
    )
    return log_odds_scale([low, 1 - high, 0.5])


def _diagonal(frame: Frame, legend: str) -> Trace:
    return Trace("ideal", legend, frame.path([(frame.x.low, frame.x.low), (frame.x.high, frame.x.high)]))
