"""KDE-ECE against histogram ECE where the true error is known, after Zhang, Kailkhura and Han (2020).

Labels are fair coins, and x is normal about −1 if the label is 1 and about 1 otherwise, so P(1 | x) = σ(−2x). The
model claims σ(β₀ + β₁x).
"""

import numpy as np
from scipy.special import expit

from calibrd.data.sample import Calibrated, Sample
from calibrd.metrics.report import evaluate

MODELS = ((0.5, -1.5), (0.2, -1.9), (0, -2))


def true_ece(intercept, slope):
    x = np.linspace(-10, 10, 200_001)
    density = np.exp(-((x - 1) ** 2) / 2) + np.exp(-((x + 1) ** 2) / 2)
    return np.average(np.abs(expit(intercept + slope * x) - expit(-2 * x)), weights=density)


def mean_errors(intercept, slope, rows, draws):
    """Of KDE-ECE, and of ECE on 15 uniform bins."""
    random = np.random.default_rng(0)
    estimates = []
    for _ in range(draws):
        labels = random.integers(0, 2, rows)
        claims = expit(intercept + slope * random.normal(1 - 2 * labels))
        report = evaluate(Sample(claims, labels, "probability"), Calibrated(claims), bins=15, strategy="uniform")
        estimates.append((report["kde_ece"], report["ece"]))
    return np.abs(np.array(estimates) - true_ece(intercept, slope)).mean(axis=0)


def main():
    print("β₀, β₁ | true ECE | mean absolute error, KDE / histogram, at 64 | 256 | 1,024 rows")
    for model in MODELS:
        errors = ("{:.3f} / {:.3f}".format(*mean_errors(*model, rows, 500)) for rows in (64, 256, 1024))
        print(model, f"{true_ece(*model):.4f}", *errors, sep=" | ")


if __name__ == "__main__":
    main()
