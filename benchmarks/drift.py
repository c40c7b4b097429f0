"""How true the loop keeps probabilities under drift, beside other ways to recalibrate: `python -m benchmarks.drift`.

Every policy starts from `auto` on the rows before the start, and learns at the same times from the same labels. A
simulated stream is judged by expected log-loss above the true probabilities', and a real one by log-loss, both in
thousandths. `--streams` names a folder of real ones: .npz files of `scores`, `labels`, `timestamps` and `start`.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import expit, logit, rel_entr

import calibrd
from benchmarks.drift_streams import CHANGES, SERVED_DAYS, TRAFFIC, Stream, simulate
from calibrd.clock import DAY, HOUR
from calibrd.data.sample import Sample
from calibrd.fitting.pipeline import fit_params
from calibrd.maps import load_map
from calibrd.methods.table import find_method

NEGLIGIBLE = 0.02  # in thousandths; added to both sides of a ratio, so that a gain nobody would notice does not count

Predict = Callable[[np.ndarray], np.ndarray]
# Takes the stream, the first fit, and the time before which labels are known at each refit. Yields a map for each.
Rival = Callable[[Stream, Predict, np.ndarray], Iterator[Predict]]


def fit_auto(stream: Stream, start: float, end: float) -> Predict | None:
    rows = slice(*stream.times.searchsorted([start, end]))
    if len(np.unique(stream.labels[rows])) < 2:
        return None
    method = find_method("auto", "binary")
    sample = Sample(stream.scores[rows], stream.labels[rows], "probability")
    calibrate = load_map(fit_params(sample, method, method.options()).params)
    return lambda scores: calibrate(scores, {}).probabilities


def never(stream: Stream, first: Predict, ends: np.ndarray) -> Iterator[Predict]:
    return (first for _ in ends)


def cron_job(days: float, stream: Stream, first: Predict, ends: np.ndarray) -> Iterator[Predict]:
    """Always promotes a new fit of the last days."""
    live = first
    for end in ends:
        live = fit_auto(stream, end - days * DAY, end) or live
        yield live


def dynamic_logistic(step: float, stream: Stream, first: Predict, ends: np.ndarray) -> Iterator[Predict]:
    """A Kalman filter on an intercept and a slope, which each wander by `step` a day (McCormick et al. 2012)."""

    def features(scores: np.ndarray) -> np.ndarray:
        return np.c_[np.ones(len(scores)), logit(first(scores))]

    def curvature(design: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        rates = expit(design @ coefficients)
        return design.T * (rates * (1 - rates)) @ design

    mean, known = np.array([0.0, 1.0]), 2 * ends[0] - ends[1]
    covariance = np.linalg.inv(curvature(features(stream.scores[stream.times < known]), mean) + np.eye(2))
    for end in ends:
        rows = slice(*stream.times.searchsorted([known, end]))
        design, prior = features(stream.scores[rows]), mean
        precision = np.linalg.inv(covariance + step**2 * (end - known) / DAY * np.eye(2))
        for _ in range(8):
            covariance = np.linalg.inv(precision + curvature(design, mean))
            slope = (stream.labels[rows] - expit(design @ mean)) @ design - precision @ (mean - prior)
            mean = mean + np.clip(covariance @ slope, -0.5, 0.5)
        known = end
        yield lambda scores, coefficients=mean: expit(features(scores) @ coefficients)


RIVALS: dict[str, Rival] = {
    "never refit": never,
    **{f"refit on {days} days": partial(cron_job, days) for days in (2, 7, 30)},
    "refit on all rows": partial(cron_job, np.inf),
    **{f"dynamic logistic, step {step}": partial(dynamic_logistic, step) for step in (0.01, 0.03, 0.1)},
}


def replay(rival: Rival, stream: Stream, period: int, delay: int) -> np.ndarray:
    ticks = np.arange(stream.start + period, stream.times[-1] + 1, period)
    first = fit_auto(stream, -np.inf, stream.start - delay)
    parts = np.split(stream.scores, stream.times.searchsorted([stream.start, *ticks]))[1:]
    maps = (first, *rival(stream, first, ticks - delay))
    return np.concatenate([predict(scores) for predict, scores in zip(maps, parts, strict=True)])


def loop(stream: Stream, period: int, delay: int, seasonal: str | None) -> calibrd.Backtest:
    cron = "0 0 * * *" if period == DAY else f"0 */{period // HOUR} * * *"
    columns = stream.scores, stream.labels, stream.times
    return calibrd.backtest(
        *columns, start=stream.start, cron=cron, label_delay=f"PT{delay // HOUR}H", seasonal=seasonal
    )


def loss(stream: Stream, probabilities: np.ndarray) -> float:
    truth = (stream.labels if stream.truth is None else stream.truth)[stream.times >= stream.start]
    return 1000 * float(np.mean(rel_entr(truth, probabilities) + rel_entr(1 - truth, 1 - probabilities)))


def streams(options: argparse.Namespace) -> Iterator[tuple[str, Stream]]:
    if options.streams:
        for path in sorted(path for path in options.streams.glob("*.npz") if options.only in path.stem):
            with np.load(path) as file:
                yield (
                    path.stem,
                    Stream(file["scores"].astype(float), file["labels"], file["timestamps"], int(file["start"])),
                )
        return
    for traffic in TRAFFIC:
        for change in CHANGES:
            if options.only in (name := f"{traffic}, {change}"):
                yield name, simulate(change, traffic, options.seed, daily_cycle=options.daily_cycle, days=options.days)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--streams", type=Path, help="a folder of real streams to use instead")
    parser.add_argument("--only", default="", help="only the streams whose name holds this text")
    parser.add_argument("--rivals", default="", help="only the rivals whose name holds this text, and never refitting")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--days", type=int, default=SERVED_DAYS)
    parser.add_argument(
        "--every", type=int, default=24, choices=(1, 2, 3, 4, 6, 8, 12, 24), help="hours between refits"
    )
    parser.add_argument("--label-delay", type=int, default=0, help="in hours")
    parser.add_argument("--daily-cycle", type=float, default=0, help="the amplitude of a swing around the clock")
    parser.add_argument("--seasonal", action="store_true", help="also run the loop with `seasonal`")
    options = parser.parse_args()
    timing = options.every * HOUR, options.label_delay * HOUR
    rivals = {name: rival for name, rival in RIVALS.items() if options.rivals in name or rival is never}
    zones = {"calibrd": None} | ({"calibrd, seasonal": "UTC"} if options.seasonal else {})

    print(
        f"{'stream':22}",
        *(f"{name:>17}" for name in zones),
        f"{'promoted':>9} {'refused':>8} {'never':>9} {'best rival':>10}",
    )
    table, bests = [], []
    for title, stream in streams(options):
        ours = {name: loop(stream, *timing, zone) for name, zone in zones.items()}
        losses = {name: loss(stream, replay(rival, stream, *timing)) for name, rival in rivals.items()}
        best = min(losses, key=losses.get)
        losses |= {name: loss(stream, result.probabilities) for name, result in ours.items()}
        table.append(list(losses.values()))
        bests.append(losses[best])
        refits = ours["calibrd"].refits
        shares = np.mean([[refit.outcome == "promoted", "looks broken" in refit.reason] for refit in refits], axis=0)
        figures = f"{shares[0]:9.1%} {shares[1]:8.1%} {losses['never refit']:9.3f} {losses[best]:10.3f}"
        print(f"{title:22}", *(f"{losses[name]:17.3f}" for name in zones), figures, best, flush=True)

    table, bests = np.array(table), np.array(bests)[:, None]
    if options.streams:
        print("\nLog-loss above that of each stream's best rival, in thousandths (mean):")
        standings = (table - bests).mean(axis=0)
    else:
        print("\nExcess log-loss as a multiple of that of each stream's best rival (geometric mean):")
        standings = np.exp(np.log((table + NEGLIGIBLE) / (bests + NEGLIGIBLE)).mean(axis=0))
    for standing, name in sorted(zip(standings, [*rivals, *zones], strict=True)):
        print(f"{standing:8.2f}  {name}")


if __name__ == "__main__":
    main()
