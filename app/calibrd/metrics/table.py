"""The one list of metrics. Reports, series, their schemas and the commands' display all take their fields from it."""

from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:  # the commands read this table, and start faster without numpy
    from calibrd.data.sample import Kind

# Where a metric appears: in a report, in each of its groups, in a series (and again as `raw_…`), in a fit's
# validation, in the commands' short tables, and where a decision is judged.
Place = Literal["report", "group", "series", "validation", "display", "decision"]


class Metric(NamedTuple):
    """A figure of a report. It is null where the rows leave it undefined."""

    title: str
    description: str
    example: float
    places: tuple[Place, ...] = ("report",)
    kind: "Kind | None" = None  # the only kind that has it
    has_interval: bool = False  # a 95% interval, as `<name>_low` and `<name>_high`


_MAIN: tuple[Place, ...] = ("report", "group", "series", "display")

METRICS: dict[str, Metric] = {
    "log_loss": Metric(
        "Log-loss", "Mean of −ln(probability of the label), clipped at 1e-15.", 0.332, (*_MAIN, "validation")
    ),
    "brier": Metric(
        "Brier", "Mean squared error; summed over the classes if multiclass.", 0.101, (*_MAIN, "validation")
    ),
    "ece": Metric("ECE", "Mean gap between predicted and observed rates over the bins.", 0.011, (*_MAIN, "validation")),
    "ece_noise_floor": Metric("ECE by chance", "The ECE that right probabilities would show.", 0.012, _MAIN),
    "smece": Metric("Smooth ECE", "Smooth ECE, which needs no bins.", 0.013, ("report", "group", "display")),
    "max_group_smece": Metric("Worst group's smECE", "The largest smECE of any group.", 0.04, ("display",)),
    "max_group_ece": Metric("Worst group's ECE", "Often just the smallest group's: see `flagged`.", 0.05, ()),
    "observed_expected": Metric(
        "Observed / expected", "Events observed over events expected; 1 is ideal.", 1.02, _MAIN, has_interval=True
    ),
    "slope": Metric("Slope", "1 is ideal; below 1 is overconfident.", 0.98, ("report", "display"), "binary"),
    "intercept": Metric("Intercept", "The log-odds to add to every forecast.", 0.03, kind="binary"),
    "accuracy": Metric("Accuracy", "If binary, a probability of 0.5 or more predicts 1.", 0.86, ("report", "display")),
    "auroc": Metric("AUROC", "Null unless both outcomes occur.", 0.88, ("report", "display")),
    "p_value": Metric(
        "p-value of calibration", "Of the hypothesis that they are calibrated.", 0.62, ("report", "group", "display")
    ),
    "mce": Metric("Largest gap", "The largest gap in any bin.", 0.031),
    "kde_ece": Metric("KDE-ECE", "ECE from kernel density estimates.", 0.012),
    "debiased_ece": Metric("Debiased ECE", "Root mean squared gap, less its share of sampling noise.", 0.0),
    "miscalibration": Metric("Miscalibration", "The part of Brier that recalibration would remove.", 0.002),
    "discrimination": Metric("Discrimination", "What the ranking saves against a constant forecast.", 0.061),
    "uncertainty": Metric("Uncertainty", "The Brier score of the best constant forecast.", 0.16),
    "classwise_ece": Metric("Classwise ECE", "The mean of each class's own ECE.", 0.004, kind="multiclass"),
    "confidence_brier": Metric("Confidence's Brier", "The Brier score of `confidence`.", 0.07, kind="multiclass"),
    "error_auroc": Metric("Errors' AUROC", "How well low confidence finds errors.", 0.9, kind="multiclass"),
    "error_aupr": Metric("Errors' AUPR", "Average precision in finding errors.", 0.5, kind="multiclass"),
    "error_precision_at_90": Metric(
        "Errors' precision", "Precision once 90% of errors are found.", 0.3, kind="multiclass"
    ),
    "selected": Metric("Selected", "The share of rows that the decision selects.", 0.05, ("decision",), None, True),
    "precision": Metric("Precision", "The event rate among selected rows.", 0.95, ("decision",), "binary", True),
    "recall": Metric("Recall", "The share of events that are selected.", 0.47, ("decision",), "binary", True),
    "false_positive_rate": Metric(
        "False positive rate", "The share of other rows that are selected.", 0.003, ("decision",), "binary", True
    ),
    "error_rate": Metric(
        "Error rate", "The share of wrong classes among selected rows.", 0.04, ("decision",), "multiclass", True
    ),
    "set_coverage": Metric(
        "Sets' coverage", "The share of sets that hold the label.", 0.9, ("decision",), "multiclass", True
    ),
    "set_size": Metric("Sets' size", "The mean number of classes in a set.", 1.45, ("decision",), "multiclass"),
}


def metric_names(place: Place, kind: "Kind | None" = None, *, with_intervals: bool = False) -> list[str]:
    """The fields that appear in a place, for one kind or for any."""
    return [
        name + suffix
        for name, metric in METRICS.items()
        if place in metric.places and (kind is None or metric.kind in (None, kind))
        for suffix in (("", "_low", "_high") if with_intervals and metric.has_interval else ("",))
    ]
