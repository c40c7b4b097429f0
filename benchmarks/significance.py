"""How often the report's `p_value` falls under 0.05, when probabilities are right and when they are wrong."""

import argparse

import numpy as np
from scipy.special import expit, logit, ndtr, ndtri

from calibrd.data.sample import Attribute, Calibrated, Sample
from calibrd.metrics.cells import cells_of
from calibrd.metrics.design_effect import class_weight_ratio
from calibrd.metrics.report import evaluate
from calibrd.metrics.significance import LEVEL, p_values, strata_of

FORECASTS = {
    "uniform": lambda random, size: random.random(size),
    "0.3% events": lambda random, size: expit(random.normal(-6.5, 1.2, size)),
    "5% events": lambda random, size: expit(random.normal(-3.5, 1.2, size)),
    "ties, 0 and 1": lambda random, size: random.choice([0, 0.02, 0.5, 0.9, 1], size),
    "one value": lambda random, size: np.full(size, 0.2),
}
TRUTHS = {
    "right": lambda p: p,
    "odds ×1.5": lambda p: 1.5 * p / (1 + 0.5 * p),
    "slope 0.7": lambda p: expit(0.7 * (logit(p) - logit(np.median(p))) + logit(np.median(p))),
    "odds ×3 in one 20th": lambda p: np.where(
        (np.quantile(p, 0.8) < p) & (p < np.quantile(p, 0.85)), 3 * p / (1 + 2 * p), p
    ),
}
# Each gives the weights of a population's rows. A row is kept with a chance of one over its weight.
DESIGNS = {
    "none": None,
    "lognormal": lambda random, p, y: 1 + random.lognormal(0, 1.5, len(p)),
    "negatives 1 in 20": lambda random, p, y: np.where(y, 1.0, 20.0),
    "positives 1 in 5": lambda random, p, y: np.where(y, 5.0, 1.0),
    "low scores 1 in 20": lambda random, p, y: np.where(p < np.quantile(p, 0.9), 20.0, 1.0),
}


def rejection_rate(forecast, population, truth="right", design="none", draws=400):
    random = np.random.default_rng(0)
    rejected = 0
    for _ in range(draws):
        probabilities = FORECASTS[forecast](random, population)
        outcomes = random.random(population) < TRUTHS[truth](probabilities)
        if design == "none":
            cells = cells_of(probabilities, outcomes, None, "count")
        else:
            weights = DESIGNS[design](random, probabilities, outcomes)
            kept = random.random(population) * weights < 1
            if not kept.any():
                continue
            cells = cells_of(probabilities[kept], outcomes[kept], weights[kept], "sampling")
        strata = strata_of(cells)
        rejected += p_values(strata, class_weight_ratio(strata))[0] < LEVEL
    return rejected / draws


def copies(random, sizes, mean):
    """Each cluster is one row, many times."""
    p = expit(random.normal(mean, 1.2, len(sizes)))
    return np.repeat(p, sizes), np.repeat(random.random(len(sizes)) < p, sizes)


def games(random, sizes, mean):
    """Each cluster is the forecasts made during a random walk, of whether it ends above 0."""
    walks = [random.normal(size=size + 1).cumsum() + 0.6 * mean * np.sqrt(size) for size in sizes]
    forecasts = [ndtr(walk[:-1] / np.sqrt(np.arange(len(walk) - 1, 0, -1))) for walk in walks]
    return np.concatenate(forecasts), np.repeat([walk[-1] > 0 for walk in walks], sizes)


def users(random, sizes, mean):
    """A cluster's rows share 40% of the variance of the noise behind their labels."""
    p, shared = expit(random.normal(mean, 1.2, sizes.sum())), np.repeat(random.normal(size=len(sizes)), sizes)
    return p, np.sqrt(0.4) * shared + np.sqrt(0.6) * random.normal(size=len(p)) < ndtri(p)


CLUSTERED = {"copies": copies, "games": games, "users": users}


def clustered_rates(dependence, count, mean, draws, named=True):
    """How often right probabilities are rejected, and how often the interval of observed over expected holds 1."""
    random, outcomes = np.random.default_rng(0), []
    for _ in range(draws):
        sizes = np.ceil(random.lognormal(2.5, 0.8, count)).astype(int)
        p, y = CLUSTERED[dependence](random, sizes, mean)
        clusters = np.repeat(np.arange(count), sizes) if named else None
        report = evaluate(Sample(p, y.astype(int), "probability", clusters=clusters), Calibrated(p))
        outcomes.append(
            [report["p_value"] < LEVEL, report["observed_expected_low"] <= 1 <= report["observed_expected_high"]]
        )
    return np.mean(outcomes, axis=0)


def flagged_groups(random, *, odds=1.0, negatives_weight=None):
    """Fifty groups, from a few rows to the 2,000 of the first."""
    sizes = np.geomspace(2000, 2, 50).astype(int)
    codes = np.repeat(np.arange(50), sizes)
    logits = random.normal(-2, 1.2, len(codes))
    labels = (random.random(len(codes)) < expit(logits + np.log(odds) * (codes == 0))).astype(int)
    sample = Sample(expit(logits), labels, "probability", groups={"g": Attribute(tuple(map(str, range(50))), codes)})
    if negatives_weight:
        weights = np.where(labels, 1.0, negatives_weight)
        sample = Sample(sample.scores, labels, "probability", weights, groups=sample.groups)
        sample = sample.take(random.random(len(codes)) * weights < 1)
    return [row["group"] for row in evaluate(sample, Calibrated(sample.scores))["groups"] if row["flagged"]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    draws = parser.parse_args().draws
    print("Right probabilities: % rejected, by rows before sampling")
    for design in DESIGNS:
        sizes = (10, 200, 5000) if design == "none" else (100, 400, 1500, 5000)
        for forecast in FORECASTS:
            rates = (
                f"{size}: {100 * rejection_rate(forecast, size, design=design, draws=draws):.1f}" for size in sizes
            )
            print(f"  weights {design:20}{forecast:15}", *rates, sep="   ")
    print("Wrong probabilities: % rejected")
    for forecast, size, design in [
        ("uniform", 500, "none"),
        ("uniform", 5000, "none"),
        ("0.3% events", 30_000, "none"),
        ("0.3% events", 30_000, "negatives 1 in 20"),
    ]:
        rates = (
            f"{truth}: {100 * rejection_rate(forecast, size, truth, design, draws // 4):.0f}"
            for truth in list(TRUTHS)[1:]
        )
        print(f"  weights {design:20}{forecast:15}{size:6}", *rates, sep="   ")
    print("Right probabilities in clusters: % rejected (% of intervals that cover), by clusters")
    for dependence in CLUSTERED:
        for mean in (0, -3):
            found = {count: 100 * clustered_rates(dependence, count, mean, draws // 2) for count in (10, 50, 300)}
            rates = (f"{count}: {rejected:.1f} ({covered:.0f})" for count, (rejected, covered) in found.items())
            print(f"  {dependence:10}mean log-odds {mean:3}", *rates, sep="   ")
    random = np.random.default_rng(0)
    false = np.mean([bool(flagged_groups(random)) for _ in range(draws // 2)])
    found = np.mean(["g=0" in flagged_groups(random, odds=1.5) for _ in range(draws // 10)])
    print(f"50 groups: any flagged in {false:.1%} if all are right; one with odds ×1.5 is flagged in {found:.0%}")


if __name__ == "__main__":
    main()
