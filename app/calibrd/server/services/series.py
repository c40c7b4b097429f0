"""A calibrator's figures step by step through time, from the roll-ups."""

import math
from collections.abc import Mapping

import sqlalchemy as sa

from calibrd.clock import DAY, HOUR, iso
from calibrd.errors import BadData
from calibrd.metrics.figures import Figures
from calibrd.metrics.steps import figures_by_step
from calibrd.server.services.maturity import mature_window, silence_is_negative
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.reading import Evidence, count_labels, evidence_of
from calibrd.server.store.rollups.tally import Part, View
from calibrd.server.store.rollups.windows import read_window
from calibrd.server.store.versions import get_version

MINUTE = 60_000
MAX_STEPS = 2500
USUAL_STEPS = 100

_USUAL = (HOUR, 3 * HOUR, 6 * HOUR, DAY, 7 * DAY)
_NAMES = ("brier", "log_loss", "ece", "ece_noise_floor", "observed_expected")
_NO_FIGURES = {"rows": 0, **dict.fromkeys(_NAMES)}


def series(
    connection: sa.Connection,
    calibrator: StoredCalibrator,
    now: int,
    *,
    start: int | None = None,
    end: int | None = None,
    step: int | None = None,
    version: int | None = None,
) -> list[Figures]:
    """A point for each step that holds a prediction, oldest first. Its fields are `SeriesPoint`'s."""
    if version is not None:
        get_version(connection, calibrator, version)
    boundaries = _boundaries(*mature_window(calibrator, start, end, now), step)
    negative = silence_is_negative(connection, calibrator, now)
    tally = read_window(connection, calibrator, boundaries, [Part.OVERALL], version).tally
    evidence = evidence_of(tally, negative)
    served, raw = _figures(evidence, View.SERVED), _figures(evidence, View.RAW)
    return [
        {
            "time": iso(boundaries[slot]),
            "predictions": sum(counts),
            "coverage": counts.coverage(negative),
            **served.get(slot, _NO_FIGURES),
            **{f"raw_{name}": raw.get(slot, _NO_FIGURES)[name] for name in _NAMES},
        }
        for slot, counts in enumerate(count_labels(tally, View.SERVED, len(boundaries) - 1))
        if any(counts)
    ]


def _boundaries(start: int, end: int, step: int | None) -> list[int]:
    """Steps begin on round times, so that they are whole buckets; the first and last may be cut short."""
    if step is None:
        shortest = (end - start) / USUAL_STEPS
        step = next((usual for usual in _USUAL if usual >= shortest), math.ceil(shortest / _USUAL[-1]) * _USUAL[-1])
    if step < MINUTE or step % MINUTE:
        raise BadData("bad_step", "`step` must be a whole number of minutes, such as PT15M, PT6H or P1D.", "step")
    if (end - start) / step > MAX_STEPS:
        detail = f"The window holds {math.ceil((end - start) / step):,} such steps, and the most is {MAX_STEPS:,}."
        raise BadData("too_many_steps", f"{detail} Lengthen `step`, or leave it out.", "step")
    origin = start - start % math.gcd(step, DAY)
    return [start, *range(origin + step, end, step), end]


def _figures(evidence: Mapping[tuple[int, int], Evidence], wanted: View) -> dict[int, Figures]:
    """By slot."""
    steps = {slot: step for (slot, view), step in evidence.items() if view == wanted}
    binned = figures_by_step([step.cells for step in steps.values()])
    return {slot: figures | step.losses._asdict() for (slot, step), figures in zip(steps.items(), binned, strict=True)}
