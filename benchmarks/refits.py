"""How often one refit promotes: `python -m benchmarks.refits [--runs 200] [--only TEXT] [--method NAME]`.

Scores are normal log-odds (sd 1.2). The live version was fitted on as many earlier rows as the ten days since hold.
"""

import argparse
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit, softmax

from calibrd.calibrator import Calibrator
from calibrd.clock import DAY
from calibrd.data.sample import UNKNOWN_CLASS, UNLABELLED, Attribute, Sample
from calibrd.data.signature import Signature
from calibrd.drift.history import History
from calibrd.drift.refit import Policy, Refitted, refit
from calibrd.fits import fit_sample

CLASSES = 5
FITTED_AT = 20_000 * DAY
RUNS_PER_FIT = 10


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


def fitted(sample: Sample, method: str | None = None, **keywords) -> Calibrator:
    signature = Signature(sample.score_type, None if sample.kind == "binary" else sample.class_count)
    return fit_sample(
        sample, signature, method or ("multicalibrate" if sample.groups else "auto"), **keywords
    ).calibrator


def refitted(live: Calibrator, sample: Sample, span: int = 10 * DAY, *, silence: bool = False, **policy) -> Refitted:
    """A refit after rows that came evenly over `span`, unless they have times."""
    if sample.times is None:
        sample = replace(sample, times=FITTED_AT + np.arange(len(sample)) * span // len(sample))
    now = max(FITTED_AT + span, int(sample.times[-1]) + 1)
    history, serves = History(sample, sample.times), range(now, now + DAY)
    until = now if silence else None
    return refit(live, history, Policy(**policy), created_at=FITTED_AT, serves=serves, silence_until=until)


def break_feed(sample: Sample, fault: str, share: float, random: np.random.Generator) -> Sample:
    labels = sample.labels.copy()
    newest = labels[round(len(labels) * (1 - share)) :]
    if fault == "swapped":
        newest[:] = np.where((newest == 0) | (newest == 1), 1 - newest, newest)
    elif fault == "shuffled":
        random.shuffle(newest)
    elif fault == "lost":  # labels of one class, as many as coverage allows
        newest[(newest == 1) & (random.random(len(newest)) < 0.35)] = UNLABELLED
    else:
        newest[:] = 0
    return replace(sample, labels=labels)


def promotion_rate(
    traffic: Traffic, runs: int, *, shifted: float = 0, fault: str = "", broken: float = 1, method: str | None = None
) -> float:
    """With `method`, the refit names it, and so must pass the gate."""
    random, promoted = np.random.default_rng([len(fault), round(100 * broken)]), 0
    for run in range(runs):
        if run % RUNS_PER_FIT == 0:
            live = fitted(traffic.draw(random))
        sample = traffic.draw(random, shifted)
        if fault:
            sample = break_feed(sample, fault, broken, random)
        promoted += refitted(live, sample, method=method).outcome == "promoted"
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
CHANGES = {"no change": 0, "odds doubled": 1, "doubled in the newest tenth": 0.1}
FAULTS = [(fault, share) for fault in ("swapped", "shuffled", "stuck") for share in (1, 0.5, 0.1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--only", default="", help="only the lines whose name holds this text")
    parser.add_argument("--method", help="a method for the refits to name")
    options = parser.parse_args()
    print("% promoted:", " | ".join([*CHANGES, "broken feed", "one class's labels lost"]))
    for traffic in TRAFFIC:
        name = f"{traffic.rows} rows, {'5 classes' if traffic.is_multiclass else f'{traffic.rate:.1%}'}, {traffic.kind}"
        if options.only in name:
            rate = partial(promotion_rate, traffic, method=options.method)
            rates = [rate(options.runs, shifted=share) for share in CHANGES.values()]
            runs = max(2 * options.runs // len(FAULTS), 1)
            rates.append(np.mean([rate(runs, fault=fault, broken=share) for fault, share in FAULTS]))
            rates.append(rate(options.runs, fault="lost"))
            print(f"{name:40}", *(f"{100 * rate:6.1f}" for rate in rates), flush=True)


if __name__ == "__main__":
    main()
