"""Fits and reports for people: as plain text for any terminal or log, and as HTML for a notebook."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

from calibrd.metrics.table import METRICS, metric_names

Fields = Mapping[str, Any]


class Table(NamedTuple):
    rows: Sequence[Sequence[str]]  # the first holds the headings, unless all of them are empty
    alignments: str  # < or > for each column


Paragraph = str | Table

_FIGURES = {name: METRICS[name].title for name in metric_names("display")}
_RATES = {"accuracy": "Accuracy", "event_rate": "Event rate"} | {
    name: METRICS[name].title for name in metric_names("decision")
}
_CURVE_POINTS = 9
_AXIS_WIDTH = 41
_MOST_GROUPS = 20


def as_text(paragraphs: Sequence[Paragraph]) -> str:
    return "\n\n".join(printable(part) if isinstance(part, str) else _table_text(part) for part in paragraphs)


def as_html(paragraphs: Sequence[Paragraph]) -> str:
    parts = (f"<p>{escape(part)}</p>" if isinstance(part, str) else _table_html(part) for part in paragraphs)
    # The classes keep a notebook from typesetting what lies between two dollar signs in users' text.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def printable(text: str) -> str:
    """Users' text cannot move the cursor or start a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e4 else f"{value:.1e}"


def describe_fit(fitted: Fields) -> str:
    rows = "" if fitted["rows"] is None else f"{fitted['rows']:,} rows of "
    return f"{fitted['method']} on {rows}{fitted['kind']} {fitted['score_type']} scores"


def fit(fitted: Fields, verb: str = "Fitted") -> list[Paragraph]:
    """A calibrator's findings, or a version as the service answers it."""
    heading = f"{verb} by {describe_fit(fitted)}."
    if "version" in fitted:
        live = "live" if fitted["model"] is None else f"live for model {fitted['model']}"
        state = live if fitted["live"] else "not live"
        heading = f"{verb} {fitted['name']} version {fitted['version']} ({state}): {describe_fit(fitted)}."
    paragraphs: list[Paragraph] = [heading, *columns_read(fitted)]
    if validation := fitted["validation"]:
        paragraphs.append(_figures("On held-out rows", {"before": validation["before"], "after": validation["after"]}))
    if curve := fitted.get("curve"):
        paragraphs.append(_curve(curve))
    if (prevalence := fitted["details"].get("prevalence")) is not None:
        shares = prevalence if isinstance(prevalence, list) else [prevalence]
        paragraphs.append(f"Prevalence: {', '.join(map(number, shares))}.")
    if decision := fitted.get("decision"):
        paragraphs += [_decision(decision), *_rates("Expected of the decision", decision["expected"] or {})]
    return paragraphs + warnings(fitted)


def report(figures: Fields) -> list[Paragraph]:
    version = f" version {figures['version']}" if figures.get("version") else ""
    through = f" through {figures['name']}{version}" if figures.get("name") else ""
    judged = "by the predicted class (top-label)" if figures.get("judged") == "top_label" else "as binary"
    rows = f"{figures['rows']:,.0f} rows" if figures["rows"] else "rows without labels"
    paragraphs: list[Paragraph] = [f"Evaluated {rows}{through}, {judged}.", *columns_read(figures)]
    if figures.get("bins"):
        sides = {"before": figures["raw"], "after": figures} if figures.get("raw") else {"": figures}
        paragraphs += [_figures("", sides), *_diagram(figures["bins"])]
        if figures.get("threshold") is not None or figures.get("set_size") is not None:
            paragraphs += _rates("Of the decision", figures)
    elif figures.get("expected"):
        paragraphs += _rates("Expected, if the probabilities hold", figures["expected"])
    if groups := figures.get("groups"):
        paragraphs += _groups(groups)
    return paragraphs + warnings(figures)


def columns_read(answer: Fields) -> list[Paragraph]:
    read = [
        f"{column} from {', '.join(map(repr, [headers] if isinstance(headers, str) else headers))}"
        for column, headers in (answer.get("columns") or {}).items()
    ]
    return [f"Read {'; '.join(read)}."] if read else []


def warnings(answer: Fields) -> list[Paragraph]:
    return [f"Warning: {warning['detail']}" for warning in answer.get("warnings") or ()]


def _figures(title: str, sides: Mapping[str, Fields | None]) -> Table:
    rows = [
        (name, *(number((figures or {}).get(key)) for figures in sides.values()))
        for key, name in _FIGURES.items()
        if any(figures and figures.get(key) is not None for figures in sides.values())
    ]
    return Table([(title, *sides), *rows], "<" + ">" * len(sides))


def _rates(title: str, figures: Fields) -> list[Paragraph]:
    rows = [
        (name, number(figures[key]), f"{number(figures[f'{key}_low'])} to {number(figures[f'{key}_high'])}")
        for key, name in _RATES.items()
        if figures.get(f"{key}_low") is not None
    ]
    if figures.get("set_size") is not None:
        rows.append(("Mean size of a set", number(figures["set_size"]), ""))
    return [Table([(title, "", "95% interval"), *rows], "<>>")] if rows else []


def _decision(decision: Fields) -> str:
    rule = ", ".join(f"{key} {value}" for key, value in decision.items() if key not in ("threshold", "expected"))
    threshold = decision["threshold"]
    if threshold is None:
        return f"Decision ({rule}): nothing is selected."
    if isinstance(threshold, list):
        return f"Decision ({rule}): each class has a threshold of its own."
    return f"Decision ({rule}): a probability of {threshold:.6g} or more is selected."


def _curve(curve: Sequence[Fields]) -> Table:
    places = sorted({round(step * (len(curve) - 1) / (_CURVE_POINTS - 1)) for step in range(_CURVE_POINTS)})
    rows = [
        (number(point["score"]), number(point["probability"]), "#" * round(point["probability"] * (_AXIS_WIDTH - 1)))
        for point in (curve[place] for place in places)
    ]
    return Table([("Score", "becomes", ""), *rows], ">><")


def _diagram(bins: Sequence[Fields]) -> list[Paragraph]:
    """A row for each bin, on an axis that ends at the largest rate so that rare events can be seen."""
    top = max(max(row["observed_high"], row["mean_predicted"]) for row in bins) or 1
    rows = [("Rows", "predicted", "observed", f"0{top:>{_AXIS_WIDTH - 1}.3g}")]
    for row in bins:
        keys = ("observed_low", "observed_high", "mean_predicted", "observed_rate")
        low, high, predicted, observed = (round(row[key] / top * (_AXIS_WIDTH - 1)) for key in keys)
        axis = ["-" if low <= place <= high else " " for place in range(_AXIS_WIDTH)]
        axis[predicted] = "|"
        axis[observed] = "*" if observed == predicted else "o"
        rows.append(
            (f"{row['count']:,.0f}", number(row["mean_predicted"]), number(row["observed_rate"]), "".join(axis))
        )
    return ["Reliability diagram: | predicted, o observed, * both, --- 95% interval", Table(rows, ">>><")]


def _groups(groups: Sequence[Fields]) -> list[Paragraph]:
    worst = sorted(groups, key=lambda group: (not group["flagged"], -(group["smece"] or 0)))
    rows = [
        (
            group["group"],
            f"{group['rows']:,.0f}",
            *(number(group[key]) for key in ("ece", "ece_noise_floor", "observed_expected")),
            "miscalibrated" if group["flagged"] else "",
        )
        for group in worst[:_MOST_GROUPS]
    ]
    table = Table([("Group", "rows", "ECE", "by chance", "obs / exp", ""), *rows], "<>>>><")
    hidden = len(worst) - _MOST_GROUPS
    return [table, f"{hidden:,} more groups are in the report's `groups`."] if hidden > 0 else [table]


def _table_text(table: Table) -> str:
    rows = [list(map(printable, row)) for row in (table.rows if any(table.rows[0]) else table.rows[1:])]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    layouts = [f"{side}{width}" for side, width in zip(table.alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, layouts)).rstrip() for row in rows)


def _table_html(table: Table) -> str:
    # Some columns are drawn in characters, so their spaces and widths must be kept.
    styles = [
        f"text-align:{'left' if side == '<' else 'right'};white-space:pre;font-family:monospace"
        for side in table.alignments
    ]

    def row_html(row: Sequence[str], tag: str) -> str:
        values = (f'<{tag} style="{style}">{escape(text)}</{tag}>' for text, style in zip(row, styles, strict=True))
        return f"<tr>{''.join(values)}</tr>"

    headings, *rows = table.rows
    head = row_html(headings, "th") if any(headings) else ""
    return f"<table>{head}{''.join(row_html(row, 'td') for row in rows)}</table>"
