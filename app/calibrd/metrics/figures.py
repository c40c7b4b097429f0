"""The report's figures from pooled cells, written once for exact rows and for roll-ups."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from calibrd.data.sample import Floats, Kind
from calibrd.metrics.binned import Binning, Diagram, diagram_of, observed_expected, whole
from calibrd.metrics.cells import Cells
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.forecasts import Losses
from calibrd.metrics.ranking import auroc, decomposition, error_detection
from calibrd.metrics.regression import slope_and_intercept
from calibrd.metrics.significance import flagged, p_value, strata_of
from calibrd.metrics.smooth import kde_ece, smooth_ece

Figures = dict[str, Any]  # ready for JSON

SHARED_NAMES = (
    *("brier", "log_loss", "ece", "ece_noise_floor", "p_value", "mce", "smece", "kde_ece", "debiased_ece"),
    *("accuracy", "auroc", "miscalibration", "discrimination", "uncertainty", "observed_expected"),
)
NAMES: dict[Kind, tuple[str, ...]] = {
    "binary": (*SHARED_NAMES, "slope", "intercept"),
    "multiclass": (
        *SHARED_NAMES,
        *("classwise_ece", "confidence_brier", "error_auroc", "error_aupr", "error_precision_at_90"),
    ),
}


class TopLabel(NamedTuple):
    """What a multiclass report needs beyond its cells."""

    confidence_brier: float
    unknown_rows: float
    classwise_ece: float | None


def empty_figures(kind: Kind, binning: Binning) -> Figures:
    unknown = {"unknown_rows": 0} if kind == "multiclass" else {}
    return {"rows": 0, **dict.fromkeys(NAMES[kind]), **unknown, "strategy": binning.strategy, "bins": []}


def figures_of(cells: Cells, losses: Losses, binning: Binning, top_label: TopLabel | None = None) -> Figures:
    """Every overall figure. `top_label` is None if binary."""
    coarse = cells.coarse()
    diagram, figures = _main_figures(cells, coarse, losses, binning)
    figures |= {
        "mce": diagram.mce(),
        "kde_ece": kde_ece(*coarse.pooled, coarse.effective_rows()),
        "debiased_ece": diagram.debiased_ece(),
        "auroc": auroc(cells),
    }
    total = coarse.weights.sum()
    if top_label is None:
        assert losses.brier is not None
        split = np.searchsorted(cells.probabilities, 0.5)
        right = cells.weights[:split].sum() - cells.positives[:split].sum() + cells.positives[split:].sum()
        figures |= decomposition(cells, losses.brier) | slope_and_intercept(coarse)
    else:
        right = coarse.positives.sum()
        figures |= decomposition(cells, top_label.confidence_brier) | error_detection(cells) | top_label._asdict()
        figures |= {"error_auroc": figures["auroc"], "unknown_rows": whole(top_label.unknown_rows)}
    figures |= {"accuracy": min(max(float(right / total), 0.0), 1.0), "bins": diagram.table()}
    blank = empty_figures("binary" if top_label is None else "multiclass", binning)
    return {name: figures.get(name, default) for name, default in blank.items()}


def group_figures(groups: Iterable[tuple[str, Cells, Losses]], whole_sample: Cells, binning: Binning) -> Figures:
    """A row per group, in order of name, and the worst errors among them."""
    ratio = None if whole_sample.sampling is None else class_weight_ratio(strata_of(whole_sample.coarse()))
    rows = [
        {"group": name, **_main_figures(cells, cells.coarse(), losses, binning, ratio)[1]}
        for name, cells, losses in groups
    ]
    rows.sort(key=lambda row: row["group"])
    for row, flag in zip(rows, flagged(np.array([row["p_value"] for row in rows])).tolist(), strict=True):
        row["flagged"] = flag
    worst = {f"max_group_{name}": max((row[name] for row in rows), default=None) for name in ("ece", "smece")}
    return {"groups": rows, **worst}


def _main_figures(
    cells: Cells, coarse: Cells, losses: Losses, binning: Binning, fallback_ratio: Floats | None = None
) -> tuple[Diagram, Figures]:
    strata = strata_of(coarse)
    ratio = class_weight_ratio(strata, fallback_ratio)
    diagram = diagram_of(cells, binning, ratio)
    return diagram, {
        "rows": whole(float(strata.rows.sum())),
        **losses._asdict(),
        "ece": diagram.ece(),
        "ece_noise_floor": diagram.noise_floor(),
        "observed_expected": observed_expected(
            float(strata.positives.sum()), float(strata.weights @ strata.probabilities)
        ),
        "smece": smooth_ece(coarse.probabilities, coarse.positives / coarse.weights, coarse.weights),
        "p_value": p_value(strata, ratio),
    }
