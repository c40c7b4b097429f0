"""The result of an evaluation."""

from typing import TYPE_CHECKING

from calibrd import display
from calibrd.answers import Answer
from calibrd.errors import BadData

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Report(Answer):
    """How well probabilities agree with labels: a dict of figures, which are also its attributes.

    It prints, and shows in a notebook, as tables. A figure that the rows leave undefined is None.

    Attributes
    ----------
    brier, log_loss : float
        Overall errors; lower is better.
    ece, ece_noise_floor : float
        The mean gap between predicted and observed rates, and the gap that chance alone would give.
    p_value : float
        Of the hypothesis that the probabilities are calibrated.
    bins : list of dict
        The reliability diagram's points.
    groups : list of dict
        The same figures for each group, if the rows had groups.
    raw : dict
        The same report on the uncalibrated scores, if a calibrator was judged.

    Examples
    --------
    >>> import calibrd
    >>> report = calibrd.evaluate([0.1, 0.4, 0.8, 0.9], [0, 1, 1, 1], bins=2)
    >>> [point.observed_rate for point in report.bins]
    [0.5, 1.0]
    """

    __slots__ = ()

    def plot(self, ax: "Axes | None" = None, *, label: str | None = None) -> "Axes":
        """Draws the reliability diagram, with 95% intervals. It needs matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default a new figure's. Several reports can share one.
        label : str, optional
            For the legend.

        Returns
        -------
        matplotlib.axes.Axes
        """
        from calibrd.plots import plot_reliability

        if not self.get("bins"):
            raise BadData("no_labels", "A reliability diagram needs labelled rows, and this report has none.", "labels")
        raw = self.get("raw")
        diagrams = {"raw scores": raw["bins"]} if raw else {}
        diagrams[label or ("calibrated" if raw else "probabilities")] = self["bins"]
        return plot_reliability(diagrams, ax, top_label=self.get("judged") == "top_label")

    def __repr__(self) -> str:
        return display.as_text(display.report(self))

    def _repr_html_(self) -> str:
        return display.as_html(display.report(self))
