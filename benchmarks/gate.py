"""How often the refit gate promotes, by simulation: `python -m benchmarks.gate [--runs 200] [--only TEXT]`.

Scores are normal log-odds (sd 1.2), the refit method is `auto`, and every row of the window is unseen.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, softmax

from calibrd.data.sample import UNKNOWN_CLASS, Attribute, Sample
from calibrd.drift.gate import judge_refit
from calibrd.fitting.pipeline import fit_params
from calibrd.maps import load_map
from calibrd.methods.method import Map
from calibrd.methods.table import find_method

CLASSES = 5


@dataclass(frozen=True)
class Traffic:
    rows: int
    rate: float = 0.5
    kind: str = "plain"  # or: varied weights, undersampled, multiclass, unknown classes, groups

    @property
    def is_multiclass(self) -> bool:
        return self.kind in ("multiclass", "unknown classes")

    def draw(self, random: np.random.Generator, shifted_share: float = 0) -> Sample:
        """Rows, oldest first. In the newest share the odds double: of the label 1, of class 0, or in one group."""
        shift = np.log(2) * (np.arange(self.rows) >= self.rows * (1 - shifted_share))
        if self.is_multiclass:
            logits = 1.2 * random.normal(size=(self.rows, CLASSES))
            truth = softmax(logits + shift[:, None] * (np.arange(CLASSES) == 0), axis=1)
            labels = (truth.cumsum(axis=1)[:, :-1] < random.random((self.rows, 1))).sum(axis=1)
            if self.kind == "unknown classes":
                labels[random.random(self.rows) < 0.1] = UNKNOWN_CLASS
            return Sample(logits, labels, "logit")
        kept = 0.1 if self.kind == "undersampled" else 1.0
        shift = shift.repeat(round(1 / (self.rate + kept * (1 - self.rate))))
        log_odds = 1.2 * random.normal(size=len(shift)) + 1.2 * logit(self.rate)
        groups = {}
        if self.kind == "groups":
            groups = {"side": Attribute(("a", "b"), random.integers(2, size=len(shift)))}
            shift *= groups["side"].codes
        labels = (random.random(len(shift)) < expit(log_odds + shift)).astype(np.int64)
        sample = Sample(expit(log_odds), labels, "probability", groups=groups)
        if self.kind == "varied weights":
            return replace(sample, weights=random.lognormal(0, 0.7, len(sample)))
        if self.kind == "undersampled":
            weighted = replace(sample, weights=np.where(labels == 1, 1, 1 / kept))
            return weighted.take((labels == 1) | (random.random(len(sample)) < kept))
        return sample


def fitter(name: str) -> Callable[[Sample], Map]:
    def fit(sample: Sample) -> Map:
        method = find_method(name, sample.kind)
        return load_map(fit_params(sample, method, method.options()).params)

    return fit


def break_feed(sample: Sample, fault: str, share: float, random: np.random.Generator) -> Sample:
    labels = sample.labels.copy()
    newest = labels[round(len(labels) * (1 - share)) :]
    if fault == "swapped":
        newest[:] = np.where((newest == 0) | (newest == 1), 1 - newest, newest)
    elif fault == "shuffled":
        random.shuffle(newest)
    else:
        newest[:] = 0
    return replace(sample, labels=labels)


def promotion_rate(
    traffic: Traffic, runs: int, *, live: str = "fitted", shifted: float = 0, fault: str = "", broken: float = 1
) -> float:
    """`live` is `exact`, or `fitted` on as many earlier rows as the window has."""
    if live == "exact" and traffic.kind == "unknown classes":
        return np.nan  # the raw scores ignore those classes, so they are not exact
    random = np.random.default_rng(0)
    fit = fitter("multicalibrate" if traffic.kind == "groups" else "auto")
    promoted = 0
    for _ in range(runs):
        live_map = (fit if live == "fitted" else fitter("identity"))(traffic.draw(random))
        sample = traffic.draw(random, shifted)
        if fault:
            sample = break_feed(sample, fault, broken, random)
        verdict = judge_refit(sample, np.arange(len(sample)), np.ones(len(sample), dtype=bool), live_map, fit)
        promoted += verdict.outcome == "better"
    return promoted / runs


TRAFFIC = [
    Traffic(500),
    Traffic(5_000, 0.05),
    Traffic(5_000),
    Traffic(100_000, 0.003),
    Traffic(100_000),
    Traffic(5_000, kind="varied weights"),
    Traffic(5_000, 0.05, "undersampled"),
    Traffic(5_000, kind="groups"),
    Traffic(5_000, kind="multiclass"),
    Traffic(5_000, kind="unknown classes"),
]
CHANGES = {
    "none, live exact": {"live": "exact"},
    "none, live fitted": {},
    "odds doubled": {"shifted": 1},
    "doubled in the newest tenth": {"shifted": 0.1},
}
FAULTS = [(fault, share) for fault in ("swapped", "shuffled", "stuck") for share in (1, 0.5, 0.1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="only the lines whose name holds this text")
    options = parser.parse_args()
    print("% promoted:", " | ".join([*CHANGES, "broken feed"]))
    for traffic in TRAFFIC:
        name = f"{traffic.rows} rows, {'5 classes' if traffic.is_multiclass else f'{traffic.rate:.1%}'}, {traffic.kind}"
        if options.only in name:
            rates = [promotion_rate(traffic, options.runs, **change) for change in CHANGES.values()]
            runs = max(options.runs // len(FAULTS), 1)
            rates.append(np.mean([promotion_rate(traffic, runs, fault=fault, broken=share) for fault, share in FAULTS]))
            print(f"{name:40}", *(f"{100 * rate:6.1f}" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
