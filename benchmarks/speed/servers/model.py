"""The map that every rival serves."""

from sklearn.isotonic import IsotonicRegression

from benchmarks.speed.inputs import TRAINING_ROWS, Shape


def isotonic() -> IsotonicRegression:
    sample = Shape(TRAINING_ROWS).sample()
    return IsotonicRegression(out_of_bounds="clip").fit(sample.scores, sample.labels)
