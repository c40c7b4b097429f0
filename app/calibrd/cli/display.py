"""The service's answers as lines for a terminal. They are plain ASCII, so that any terminal or log shows them."""

from collections.abc import Sequence
from typing import Any

Answer = dict[str, Any]

_FIGURES = {
    "log_loss": "Log-loss",
    "brier": "Brier",
    "ece": "ECE",
    "ece_noise_floor": "ECE by chance",
    "smece": "Smooth ECE",
    "max_group_smece": "Worst group's smECE",
    "observed_expected": "Observed / expected",
    "slope": "Slope",
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "p_value": "p-value of calibration",
}
_AXIS_WIDTH = 41
_MOST_GROUPS = 20


def printable(text: str) -> str:
    """Users' text cannot move the cursor or start a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def fit(version: Answer) -> list[str]:
    lines = [
        f"Fitted {version['name']} version {version['version']} ({'live' if version['live'] else 'not live'}): "
        f"{version['method']} on {version['rows']:,} rows of {version['kind']} {version['score_type']} scores.",
        "",
    ]
    if validation := version["validation"]:
        lines += _figures("On held-out rows", {"before": validation["before"], "after": validation["after"]})
    else:
        lines.append("There are too few rows to measure it on held-out ones.")
    if curve := version.get("curve"):
        points = [curve[place] for place in sorted({round(step * (len(curve) - 1) / 8) for step in range(9)})]
        rows = [
            (_number(point["score"]), _number(point["probability"]), "#" * round(point["probability"] * 40))
            for point in points
        ]
        lines += ["", *_table([("Score", "becomes", ""), *rows], ">><")]
    warnings = [f"Warning: {warning['detail']}" for warning in version["warnings"]]
    return lines + [""] * bool(warnings) + warnings


def report(figures: Answer) -> list[str]:
    named = figures.get("name") is not None
    through = f" through {figures['name']} version {figures['version']}" if named else ""
    columns: dict[str, Answer | None] = {"before": figures["raw"], "after": figures} if named else {"": figures}
    lines = [f"Evaluated {figures['rows']:,} rows{through}.", "", *_figures("", columns)]
    lines += ["", *_diagram(figures["bins"])]
    if groups := figures.get("groups"):
        lines += ["", *_groups(groups)]
    return lines


def observations(answer: Answer) -> list[str]:
    return [f"Stored {answer['stored']:,} observations as batch {answer['batch']}."]


def labels(counts: Answer) -> list[str]:
    return [f"Labels: {', '.join(f'{count:,} {outcome}' for outcome, count in counts.items())}."]


def _figures(title: str, columns: dict[str, Answer | None]) -> list[str]:
    rows = [
        (name, *(_number((figures or {}).get(key)) for figures in columns.values()))
        for key, name in _FIGURES.items()
        if any(figures and figures.get(key) is not None for figures in columns.values())
    ]
    return _table([(title, *columns), *rows] if any(columns) else rows, "<" + ">" * len(columns))


def _diagram(bins: Sequence[Answer]) -> list[str]:
    """A row for each bin, on an axis that ends at the largest rate so that rare events can be seen."""
    top = max((max(row["observed_high"], row["mean_predicted"]) for row in bins), default=1) or 1
    rows = [("Rows", "predicted", "observed", f"0{top:>{_AXIS_WIDTH - 1}.3g}")]
    for row in bins:
        keys = ("observed_low", "observed_high", "mean_predicted", "observed_rate")
        low, high, predicted, observed = (round(row[key] / top * (_AXIS_WIDTH - 1)) for key in keys)
        axis = ["-" if low <= place <= high else " " for place in range(_AXIS_WIDTH)]
        axis[predicted] = "|"
        axis[observed] = "*" if observed == predicted else "o"
        rates = _number(row["mean_predicted"]), _number(row["observed_rate"])
        rows.append((f"{row['count']:,.0f}", *rates, "".join(axis)))
    return ["Reliability diagram: | predicted, o observed, * both, --- 95% interval", *_table(rows, ">>><")]


def _groups(groups: Sequence[Answer]) -> list[str]:
    worst = sorted(groups, key=lambda group: (not group["flagged"], -(group["smece"] or 0)))
    rows = [
        (
            printable(group["group"]),
            f"{group['rows']:,.0f}",
            *(_number(group[key]) for key in ("ece", "ece_noise_floor", "observed_expected")),
            "miscalibrated" * group["flagged"],
        )
        for group in worst[:_MOST_GROUPS]
    ]
    lines = _table([("Group", "rows", "ECE", "by chance", "obs / exp", ""), *rows], "<>>>><")
    return lines + [f"and {len(worst) - _MOST_GROUPS:,} more, which --json lists"] * (len(worst) > _MOST_GROUPS)


def _table(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    layouts = [f"{side}{max(map(len, cells))}" for side, cells in zip(alignments, zip(*rows, strict=True), strict=True)]
    return ["  ".join(map(format, row, layouts)).rstrip() for row in rows]


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e4 else f"{value:.1e}"
