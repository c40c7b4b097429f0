"""The functions that need no service. Each reads its arguments as a route would, and calls what that route calls."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from calibrd import adjusting
from calibrd.answers import Answer
from calibrd.calibrator import Calibrator
from calibrd.clock import now_ms
from calibrd.data.forms import EvaluateForm, FitForm
from calibrd.data.sample import Strategy, WeightType
from calibrd.data.signature import Label, SentScoreType
from calibrd.errors import BadData, Problem
from calibrd.evaluation import evaluate_batch
from calibrd.fits import fit_batch
from calibrd.formats.calls import Column, checked_headers, read_call
from calibrd.report import Report

Shares = float | Sequence[float] | Mapping[Label, float]  # the event rate, or a share for each class


def fit(
    scores: Column,
    labels: Column = None,
    method: str = "auto",
    *,
    options: Mapping[str, Any] | None = None,
    weights: Column = None,
    weight_type: WeightType | None = None,
    groups: Column = None,
    clusters: Column = None,
    timestamps: Column = None,
    score_type: SentScoreType | None = None,
    positive_label: Label | None = None,
    classes: Sequence[Label] | None = None,
    decision: Mapping[str, Any] | None = None,
    prevalence: Shares | None = None,
    model: str | None = None,
    source: Calibrator | None = None,
    **headers: str | Sequence[str],
) -> Calibrator:
    """Fits a map from a classifier's scores to probabilities, and measures it on held-out rows.

    The rows must be ones that the classifier was not trained on. The service's fit gives the same numbers.

    Parameters
    ----------
    scores : array-like of shape (n,) or (n, K)
        A score for each row, or one for each class. It may instead be a whole table that holds the other columns too:
        a file's path, or a data frame with a column called `score` or `label`.
    labels : array-like of shape (n,)
        If binary, 0 and 1, false and true, or -1 and 1. If multiclass, 0 to K-1 or the names in `classes`, with -1 for
        a class that the model does not know.
    method : str, default="auto"
        `auto` suits any number of rows. Others are `isotonic`, `platt`, `temperature` and `multicalibrate`, which
        also mends `groups`. The message for an unknown name lists them all.
    options : dict, optional
        The method's own options.
    weights : array-like of shape (n,), optional
        Numbers of 0 or more.
    weight_type : {"sampling", "count"}, default="sampling"
        Whether only the weights' ratios matter, or a weight of 3 stands for three rows.
    groups : dict of array-likes or data frame, optional
        Attributes such as `{"country": [...]}`. Each of their values is a group.
    clusters : array-like of shape (n,), optional
        Rows with one value, such as one user's, are not independent.
    timestamps : array-like of shape (n,), optional
        When each row was scored, as datetimes, ISO 8601 or epoch milliseconds.
    score_type : {"probability", "logit", "margin", "log_probability", "percent"}, optional
        By default it is inferred from the scores.
    positive_label : str or number, optional
        The label of the event, if the two labels are not one of the usual pairs.
    classes : sequence, optional
        The name of each column's class.
    decision : dict, optional
        A rule to learn a threshold for, such as `{"precision": 0.95}`, `{"top_share": 0.01}` or `{"coverage": 0.9}`.
    prevalence : float, sequence or dict, optional
        The event rate, or each class's share, in production, if these rows were sampled by label.
    model : str, optional
        The name of the upstream model that gave the scores.
    source : Calibrator, optional
        The calibrator that `ccac_t` starts from.
    **headers
        For a table, headers other than the usual ones, such as `score_column="p"` or `group_column=["country"]`.

    Returns
    -------
    Calibrator

    Raises
    ------
    BadData
        If no map should be fitted to these rows. Its message names the cause.

    Examples
    --------
    >>> import calibrd
    >>> calibrator = calibrd.fit([0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1])
    >>> low, high = calibrator.predict([0.2, 0.7])
    >>> bool(0 < low < high < 1)
    True
    >>> [warning.code for warning in calibrator.warnings][:2]
    ['few_negatives', 'few_positives']
    """
    if source is not None:  # it takes the place of the version that the service would look up
        options = {"from_version": 1, **(options or {})}
    columns = {
        "scores": scores,
        "labels": labels,
        "weights": weights,
        "groups": groups,
        "clusters": clusters,
        "timestamps": timestamps,
    }
    fields = {
        "method": method,
        "options": options,
        "weight_type": weight_type,
        "score_type": score_type,
        "positive_label": positive_label,
        "classes": classes,
        "decision": decision,
        "prevalence": prevalence,
        "model": model,
    }
    form, batch = read_call(FitForm, columns, fields | checked_headers(headers))
    return fit_batch(form, batch, None if source is None else source.signature, source).calibrator


def evaluate(
    probabilities: Column,
    labels: Column = None,
    *,
    calibrator: Calibrator | None = None,
    weights: Column = None,
    weight_type: WeightType | None = None,
    groups: Column = None,
    clusters: Column = None,
    timestamps: Column = None,
    bins: int | None = None,
    strategy: Strategy | None = None,
    threshold: float | None = None,
    score_type: SentScoreType | None = None,
    positive_label: Label | None = None,
    classes: Sequence[Label] | None = None,
    **headers: str | Sequence[str],
) -> Report:
    """Measures how well probabilities agree with labels.

    Parameters
    ----------
    probabilities : array-like of shape (n,) or (n, K)
        Or scores, with a `calibrator` or a `score_type`. As in `fit`, it may be a whole table.
    labels : array-like of shape (n,), optional
        Without them the report has only `expected`: what to expect if the probabilities are right.
    calibrator : Calibrator, optional
        Judges its answers for the scores, beside the `raw` scores.
    bins : int, default=10
        How many points the reliability diagram has.
    strategy : {"quantile", "uniform", "scott", "freedman_diaconis", "sturges", "sqrt"}, default="quantile"
        Where the bins' edges lie.
    threshold : float, optional
        Adds the precision and recall of acting on the rows whose probability is at least this.
    weights, weight_type, groups, clusters, timestamps, score_type, positive_label, classes, **headers
        As in `fit`. With `groups`, the report has a row for each group.

    Returns
    -------
    Report

    Examples
    --------
    >>> import calibrd
    >>> report = calibrd.evaluate([0.1, 0.4, 0.8, 0.9], [0, 1, 1, 1])
    >>> round(report.brier, 3), report.auroc
    (0.105, 1.0)
    """
    judged = "probabilities" if calibrator is None and score_type is None else "scores"
    columns = {judged: probabilities, "labels": labels}
    columns |= {"weights": weights, "groups": groups, "clusters": clusters, "timestamps": timestamps}
    fields = {
        "name": None if calibrator is None else "calibrator",  # a table's scores are then the ones read
        "weight_type": weight_type,
        "bins": bins,
        "strategy": strategy,
        "threshold": threshold,
        "score_type": score_type,
        "positive_label": positive_label,
        "classes": classes,
    }
    form, batch = read_call(EvaluateForm, columns, fields | checked_headers(headers))
    return Report(Answer.of(evaluate_batch(form, batch, calibrator)))


def adjust(
    calibrator: Calibrator,
    scores: Column = None,
    *,
    prevalence: Shares | None = None,
    odds_ratio: float | None = None,
    fitted_prevalence: Shares | None = None,
    weights: Column = None,
    groups: Column = None,
    timestamps: Column = None,
    **headers: str | Sequence[str],
) -> Calibrator:
    """Makes a calibrator for a new prevalence, which is stated or is estimated from unlabelled scores.

    This is right when the classes have become more or less common and each still looks as it did. It is wrong when
    the mix of cases has changed, and then an estimate comes with a warning if the scores show it.

    Parameters
    ----------
    calibrator : Calibrator
    scores : array-like of shape (n,) or (n, K), optional
        New scores to estimate the prevalence from, by expectation maximisation (Saerens et al. 2002).
    prevalence : float, sequence or dict, optional
        The event rate, or each class's share, from now on.
    odds_ratio : float, optional
        Multiplies the odds of every row of a binary calibrator.
    fitted_prevalence : float, sequence or dict, optional
        That of the fit's rows. Only a blob of release 0.1.0 needs it.
    weights, groups, timestamps, **headers
        Of the scores, as in `fit`.

    Returns
    -------
    Calibrator
        Its `details` has `prevalence` and, for an estimate, the 95% interval `prevalence_low` to `prevalence_high`.

    Examples
    --------
    >>> import calibrd
    >>> fitted = calibrd.fit([0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1])
    >>> rarer = calibrd.adjust(fitted, prevalence=0.1)
    >>> bool(rarer.predict(0.5) < fitted.predict(0.5))
    True
    """
    columns = {"scores": scores, "weights": weights, "groups": groups, "timestamps": timestamps}
    fields = {"prevalence": prevalence, "odds_ratio": odds_ratio, "fitted_prevalence": fitted_prevalence}
    form, batch = read_call(adjusting.AdjustForm, columns, fields | checked_headers(headers))
    return adjusting.adjust(calibrator, form, adjusting.unlabelled_rows(calibrator, form, batch), now_ms())


def compare(
    old: Calibrator,
    new: Calibrator,
    scores: Column,
    *,
    threshold: float | None = None,
    weights: Column = None,
    groups: Column = None,
    timestamps: Column = None,
    **headers: str | Sequence[str],
) -> Answer:
    """Shows what going from one calibrator to another would change. It needs no labels.

    Parameters
    ----------
    old, new : Calibrator
    scores : array-like of shape (n,) or (n, K)
        As in `fit`, it may be a whole table.
    threshold : float, optional
        Takes the place of both calibrators' own decisions.
    weights, groups, timestamps, **headers
        As in `fit`.

    Returns
    -------
    dict
        `rows`; the share `selected` by each, and the share `flipped`; and how far the probabilities move, such as
        `mean_absolute_change`.

    Examples
    --------
    >>> import calibrd
    >>> old = calibrd.fit([0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1], method="identity")
    >>> new = calibrd.adjust(old, odds_ratio=2)
    >>> calibrd.compare(old, new, [0.1, 0.4, 0.6, 0.9], threshold=0.5).flipped
    0.25
    """
    columns = {"scores": scores, "weights": weights, "groups": groups, "timestamps": timestamps}
    form, batch = read_call(
        adjusting.CompareForm, columns, checked_headers(headers) | {"versions": (1, 2), "threshold": threshold}
    )
    rows = adjusting.unlabelled_rows(old, form, batch)
    if rows is None:
        raise BadData("missing_field", "`scores` is missing.", "scores")
    comparison: Answer = Answer.of(adjusting.compare(old, new, rows, form.threshold))
    return comparison


def load(file: str | os.PathLike[str] | bytes | IO[bytes]) -> Calibrator:
    """Opens a saved calibrator, a version's blob from any release of the service, or a JSON export.

    Unlike `joblib.load`, it cannot be made to run code, so the file need not be trusted.

    Parameters
    ----------
    file : path, bytes or binary file

    Returns
    -------
    Calibrator

    Examples
    --------
    >>> import calibrd
    >>> fitted = calibrd.fit([0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1])
    >>> calibrd.load(fitted.to_bytes()).method
    'auto'
    """
    if isinstance(file, str | os.PathLike):
        data = Path(file).read_bytes()
    else:
        data = bytes(file) if isinstance(file, bytes | bytearray | memoryview) else file.read()
    if data[:64].lstrip().startswith(b"{"):
        from calibrd.exports.document import from_json
        from calibrd.limits import LOCAL_LIMITS

        return Calibrator.assemble(*from_json(data, LOCAL_LIMITS))
    try:
        return Calibrator.from_bytes(data)
    except (Problem, LookupError, TypeError, ValueError) as error:
        if isinstance(error, Problem) and error.code == "newer_format":
            raise
        detail = "This is not a calibrator's file, or it is damaged. `load` opens what `Calibrator.save` has written."
        raise BadData("damaged_blob", detail, "file") from error
