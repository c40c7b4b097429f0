"""The reliability diagram and the fitted curve."""

from collections.abc import Sequence
from statistics import median
from typing import Literal

from calibrd.metrics.figures import Figures
from calibrd.server.api.page.drawing import Chart, Frame, Style, Trace
from calibrd.server.api.page.formats import counted, number, percent
from calibrd.server.api.page.scales import Scale, linear_scale, log_odds_scale
from calibrd.server.schemas.calibrators import Version

Axes = Literal["linear", "log-odds"]

_CORNER = 0.05


def suitable_axes(report: Figures, version: Version) -> Axes:
    """Log-odds if half of the points would crowd into a corner."""
    served = [row["mean_predicted"] for row in report["bins"]] or [point.probability for point in version.curve]
    return "linear" if _CORNER < median(served) < 1 - _CORNER else "log-odds"


def reliability_diagram(report: Figures, axes: Axes) -> Chart | None:
    if not report["bins"]:
        return None
    sides: list[tuple[Style, str, list[Figures]]] = [("served", "Calibrated", report["bins"])]
    if report["raw"]:
        sides.insert(0, ("raw", "Raw scores", report["raw"]["bins"]))
    rows = [row for *_, bins in sides for row in bins]
    shown = [row[key] for row in rows for key in ("mean_predicted", "observed_high")]
    scale = _probability_scale(shown + [row["observed_rate"] for row in rows if row["observed_rate"]], axes)
    frame = Frame(scale, scale)
    traces = [_diagonal(frame, "Perfect")]
    for style, legend, bins in sides:
        points = [(row["mean_predicted"], row["observed_rate"]) for row in bins]
        dots = [
            frame.dot(*point, _describe(legend, row), (row["observed_low"], row["observed_high"]))
            for point, row in zip(points, bins, strict=True)
        ]
        traces.append(Trace(style, legend, frame.path(points), dots))
    return Chart(frame, traces)


def fitted_curve(version: Version, axes: Axes) -> Chart:
    points = [(point.score, point.probability) for point in version.curve]
    scores, probabilities = zip(*points, strict=True)
    if version.score_type == "probability" or (version.kind == "multiclass" and version.score_type == "logit"):
        scale = _probability_scale(scores + probabilities, axes)
        frame = Frame(scale, scale)
        traces = [_diagonal(frame, "Unchanged")]
    else:
        frame, traces = Frame(linear_scale(scores), _probability_scale(probabilities, axes)), []
    # Scores that are all alike leave no line to draw.
    lone = [points[0]] if min(scores) == max(scores) else []
    dots = [frame.dot(score, value, f"{number(score)} becomes {percent(value)}") for score, value in lone]
    return Chart(frame, [*traces, Trace("served", f"Version {version.version}", frame.path(points), dots)])


def _probability_scale(values: Sequence[float], axes: Axes) -> Scale:
    if axes == "log-odds":
        return log_odds_scale(values)
    return linear_scale([0, max(*values, 1e-6)], percent)


def _diagonal(frame: Frame, legend: str) -> Trace:
    return Trace("ideal", legend, frame.path([(frame.x.low, frame.x.low), (frame.x.high, frame.x.high)]))


def _describe(legend: str, row: Figures) -> str:
    return (
        f"{legend}: {percent(row['mean_predicted'])} predicted, {percent(row['observed_rate'])} observed "
        f"({percent(row['observed_low'])} to {percent(row['observed_high'])}), {counted(row['count'], 'row')}"
    )
