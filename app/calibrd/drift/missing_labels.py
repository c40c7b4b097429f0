"""Labels that never came: when their absence spoils the rows that do have one, and when silence is no 0."""

import math

import numpy as np

from calibrd.data.sample import Bools, Floats, Ints
from calibrd.drift.timeline import block_bounds
from calibrd.numerics.links import clip_to_open_interval

TIME_SLICES = 2**14
MOST_GAPS = 16
# Log-likelihood ratios beyond which a stretch is no chance run. The newest rows are the suspects, and are one stretch.
GAP_EVIDENCE, NEWEST_GAP_EVIDENCE = 15, 5

LOSS_EVIDENCE = 1.0  # in nats; little is asked, since waiting for more rows costs less than learning a loss
CLEAR_EXCESS = 2.0  # in standard errors
EXPLAINED_SHARE = 0.5  # of the excess; the live version's own error may be the rest

# How many events must have been expected in a silent band: anywhere, and among the newest rows' highest scores.
SILENT_EVENTS, NEWEST_SILENT_EVENTS = 18.0, 6.0
BANDS, SILENCE_BLOCKS, EVENTS_PER_BLOCK = 16, 128, 40


def outside_label_gaps(times: Ints, has_label: Bools, min_coverage: float) -> Bools:
    """Marks the rows that lie outside the stretches of time whose coverage is under `min_coverage`.

    The window as a whole can be well covered while its newest days hold only the labels that come fast, often all of
    one class. Those days would look like drift.
    """
    from scipy.special import rel_entr

    slices = (times - times.min()) // (np.ptp(times) // TIME_SLICES + 1)
    total, labelled = np.bincount(slices), np.bincount(slices, has_label)
    shortfall = min_coverage * total - labelled
    covered, overall = np.ones(len(total), bool), has_label.mean()
    for _ in range(MOST_GAPS):
        running = np.concatenate([[0], np.cumsum(shortfall)])
        rise = running - np.minimum.accumulate(running)
        end = int(rise.argmax())
        if rise[end] < 1:
            break
        gap = slice(int(running[:end].argmin()), end)
        rows, found = total[gap].sum(), labelled[gap].sum()
        surprise = rel_entr(found, rows * overall) + rel_entr(rows - found, rows * (1 - overall))
        covered[gap] = surprise < (NEWEST_GAP_EVIDENCE if end == len(total) else GAP_EVIDENCE)
        shortfall[gap] = 0
    outside: Bools = covered[slices]
    return outside


def lost_class(probabilities: Floats, labels: Ints, weights: Floats) -> int | None:
    """The class whose labels go missing, if that accounts for what the labelled rows lack of it.

    The rows are in time order, with the live version's `probabilities` (n, K), and a negative label where there is
    none. The class and the span of newest rows that are tested are those with the clearest shortfall. Weights that
    already make up for a loss leave none.
    """
    has_label = labels >= 0
    expected = probabilities * (weights * has_label)[:, None]
    variances = expected * (1 - probabilities) * weights[:, None]
    expected[has_label, labels[has_label]] -= weights[has_label]
    starts = np.unique(len(labels) - np.maximum(len(labels) >> np.arange(8), 1))
    shortfalls, variances = (
        np.add.reduceat(terms, starts)[::-1].cumsum(axis=0)[::-1] for terms in (expected, variances)
    )
    clearness = shortfalls / np.sqrt(variances + 1e-12)
    span, lost = np.unravel_index(clearness.argmax(), clearness.shape)
    rows = slice(starts[span], None)
    if clearness[span, lost] <= CLEAR_EXCESS or has_label[rows].all():
        return None
    evidence = _loss_evidence(
        probabilities[rows, lost], has_label[rows], labels[rows] == lost, weights[rows], shortfalls.item(span, lost)
    )
    return int(lost) if evidence > LOSS_EVIDENCE else None


def _loss_evidence(
    probabilities: Floats, has_label: Bools, in_class: Bools, weights: Floats, shortfall: float
) -> float:
    """If the probabilities are right, the counts say what shares m₁ of the class and m₀ of the others were lost.

    A row of probability p then lacks its label with chance m₁·p + m₀·(1 − p). Which rows do lack it tests that
    against one chance for all, as it is after a real drift.
    """
    missing = weights * ~has_label
    lost = min(missing @ probabilities + shortfall, missing.sum())
    if (lost - missing @ probabilities) / shortfall < EXPLAINED_SHARE:
        return -math.inf
    of_class = min(lost / (weights @ probabilities), 1)
    of_others = min((missing.sum() - lost) / max(weights @ (1 - probabilities), 1e-12), 1)
    if in_class.any() and (has_label & ~in_class).any():
        # If rows were sampled by label, those of the lighter class are more common than their probabilities say.
        kept = probabilities * (weights[has_label & ~in_class].mean() / weights[in_class].mean())
        probabilities = kept / (kept + 1 - probabilities)
    chances = of_class * probabilities + of_others * (1 - probabilities)
    share = 1 - has_label.mean()
    chances = clip_to_open_interval(np.minimum(chances * (share / chances.mean()), 0.99))
    by_class = np.log(np.where(has_label, 1 - chances, chances)).sum()
    return float(by_class - len(chances) * (share * math.log(share) + (1 - share) * math.log1p(-share)))


def in_silent_bands(probabilities: Floats, times: Ints, has_label: Bools, is_event: Bools) -> Bools:
    """Marks the rows of each band of probabilities, over a stretch of time, that expected many events and got no label.

    Such rows were most likely acted on, as a payment is blocked, so their outcome was never seen. Their neighbours in
    score and time are marked too, since the band's true edges lie somewhere among them. The rows are in time order.
    """
    edges = _band_edges(probabilities)
    bounds = block_bounds(times, int(min(probabilities.sum() / EVENTS_PER_BLOCK, SILENCE_BLOCKS)), fewest_rows=16)
    shape = len(bounds) - 1, len(edges) + 1
    keys = np.arange(shape[0]).repeat(np.diff(bounds)) * shape[1] + edges.searchsorted(probabilities)
    expected, labelled, events = (
        np.bincount(keys, terms, shape[0] * shape[1]).reshape(shape) for terms in (probabilities, has_label, is_event)
    )
    # If events have become rarer at every score, then fewer were to be expected.
    in_all = expected.sum(axis=1)
    expected *= np.minimum((events.sum(axis=1) + 4) / (in_all + 4), 1)[:, None]
    lows, highs = np.triu_indices(shape[1] + 1, 1)
    running_expected, running_labels = (np.pad(sums.cumsum(axis=1), ((0, 0), (1, 0))) for sums in (expected, labelled))
    is_heard = running_labels[:, highs] > running_labels[:, lows]
    so_far = (running_expected[:, highs] - running_expected[:, lows]).cumsum(axis=0)
    since_a_label = so_far - np.maximum.accumulate(so_far * is_heard, axis=0)
    needed = np.full(is_heard.shape, SILENT_EVENTS)
    needed[-1, highs == shape[1]] = NEWEST_SILENT_EVENTS
    ends = (since_a_label > needed) & np.vstack([is_heard[1:], np.ones(len(lows), bool)])
    last_heard = np.maximum.accumulate(np.arange(shape[0])[:, None] * is_heard, axis=0)
    is_silent = np.zeros(shape, bool)
    for block, band in zip(*np.nonzero(ends), strict=True):
        is_silent[last_heard[block, band] : block + 2, max(lows[band] - 1, 0) : highs[band] + 1] = True
    marked: Bools = is_silent.ravel()[keys]
    return marked


def _band_edges(probabilities: Floats) -> Floats:
    """Bands that each expect as many events, but for the top one, which is halved several times."""
    ordered = np.sort(probabilities[:: len(probabilities) // 200_000 + 1])
    shares = np.append(np.arange(1, BANDS) / BANDS, 1 - 0.5 ** np.arange(1, 6) / BANDS)
    running = ordered.cumsum()
    # A score that many rows share must not take the rows below it into its band.
    return np.unique(np.nextafter(ordered[running.searchsorted(shares * running[-1])], 0))
