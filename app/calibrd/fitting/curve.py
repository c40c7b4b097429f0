"""A fitted map as a line to plot."""

import numpy as np

from calibrd.data.sample import Sample
from calibrd.fitting.kinds import RULES
from calibrd.methods.method import Map


def plot_curve(sample: Sample, calibrate: Map) -> list[dict[str, float]]:
    """Points in score order. With groups, the line of a row in no group; if multiclass, of the top class."""
    points = RULES[sample.kind].curve_points(sample, calibrate)
    return [{"score": score, "probability": probability} for score, probability in np.transpose(points).tolist()]
