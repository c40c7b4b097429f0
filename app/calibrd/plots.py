"""The reliability diagram and the fitted curve, on matplotlib axes."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Rows = Sequence[Mapping[str, Any]]

_MARGIN = 1.05  # the axes end a little beyond the largest value, so that rare events fill the plot


def plot_reliability(diagrams: Mapping[str, Rows], ax: "Axes | None", *, top_label: bool) -> "Axes":
    """Each labelled diagram's bins, with the 95% interval of each observed rate."""
    ax = ax or _new_axes()
    for label, bins in diagrams.items():
        predicted, observed, low, high = (
            np.array([row[key] for row in bins])
            for key in ("mean_predicted", "observed_rate", "observed_low", "observed_high")
        )
        ax.errorbar(predicted, observed, [observed - low, high - observed], marker="o", capsize=2, label=label)
    ends = [max(row["observed_high"], row["mean_predicted"]) for bins in diagrams.values() for row in bins]
    # Another report may already be drawn here, and must stay in view.
    earlier = ax.get_xlim()[1] if _has_diagonal(ax) else 0
    limits = (0, max(min(max(ends, default=1) * _MARGIN, 1), earlier) or 1)
    _draw_diagonal(ax, "perfectly calibrated")
    ax.set(
        xlim=limits,
        ylim=limits,
        xlabel="Confidence in the predicted class" if top_label else "Predicted probability",
        ylabel="Share predicted rightly" if top_label else "Observed rate",
    )
    ax.legend()
    return ax


def plot_curve(curve: Rows, label: str, ax: "Axes | None", *, score_name: str, from_probabilities: bool) -> "Axes":
    """The probability that each score becomes."""
    ax = ax or _new_axes()
    ax.plot([point["score"] for point in curve], [point["probability"] for point in curve], label=label)
    if from_probabilities:
        _draw_diagonal(ax, "unchanged")
    ax.set(xlabel=score_name, ylabel="Calibrated probability")
    ax.legend()
    return ax


def _has_diagonal(ax: "Axes") -> bool:
    return any(line.get_gid() == "diagonal" for line in ax.get_lines())


def _draw_diagonal(ax: "Axes", label: str) -> None:
    if not _has_diagonal(ax):
        ax.axline((0, 0), slope=1, color="grey", linestyle=":", linewidth=1, label=label, gid="diagonal")


def _new_axes() -> "Axes":
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("Plots need matplotlib: install it, or calibrd with its extra `plot`.") from error
    return pyplot.subplots(figsize=(5, 5), layout="constrained")[1]
