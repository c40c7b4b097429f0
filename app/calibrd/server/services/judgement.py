"""One calibrator's status, judged afresh: each model's alarm and score shift, and whether labels and refits come."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.clock import DAY, HOUR, iso
from calibrd.data.sample import Floats
from calibrd.metrics.score_shift import WINDOW_DAYS, Reference, daily_spread, has_shifted
from calibrd.server.db.tables.calibrators import versions
from calibrd.server.db.tables.jobs import schedules
from calibrd.server.schemas.monitoring import Status
from calibrd.server.services.assessment import ALL_ROWS, NO_ROWS, Assessment, Assessor
from calibrd.server.services.served import slot_boundaries, within_days
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.group_register import untracked_attributes
from calibrd.server.store.rollups.reading import sums_by_cell
from calibrd.server.store.rollups.tally import Part, View
from calibrd.server.store.rollups.tallying import scheme_of
from calibrd.server.store.rollups.windows import read_window
from calibrd.server.store.rows.label_deliveries import labels_stalled, silence_trusted_until, stalls_at
from calibrd.server.store.schedules import refit_overdue
from calibrd.server.store.statuses import find_status

NO_MODEL = ""  # as a key in JSON
SOONEST_LOOK = 30_000  # milliseconds, while time alone is changing a status

_MOST_NAMED = 10
_STAGGER = 1_112_461  # half an hour over the golden ratio, so that a fleet's hourly looks are spread evenly
_MODELS = sa.select(versions.c.number, versions.c.model).where(versions.c.calibrator_id == sa.bindparam("owner"))
_NEXT_TICK = sa.select(sa.func.min(schedules.c.due_at)).where(schedules.c.calibrator_id == sa.bindparam("owner"))


class Judgement(NamedTuple):
    """A status, and what is needed to store it."""

    status: Status
    assessments: Mapping[str, Assessment]  # by model in service
    due_at: int  # until when it holds, if nothing is written


class _Watch(NamedTuple):
    """What the stored rows show."""

    assessments: dict[str, Assessment]  # by model in service
    shifted: list[str]  # the models whose scores have
    labels_stalled: bool
    untracked_attributes: str
    times: list[int]  # at which a row matures or labels may stall


def status_of(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> Status:
    return judge(connection, calibrator, now).status


def judge(connection: sa.Connection, calibrator: StoredCalibrator, now: int) -> Judgement:
    """Stores nothing, but reads which alarms were on."""
    stored = find_status(connection, calibrator.id)
    if calibrator.data_revision:
        assessments, shifted, stalled, untracked, times = _watch_rows(
            connection, calibrator, now, stored.alarms if stored else {}
        )
    else:  # no row was ever stored
        assessments = {model or NO_MODEL: NO_ROWS for model in calibrator.in_service()}
        shifted, stalled, untracked, times = [], False, "", []
    overdue = refit_overdue(connection, calibrator, now)
    if not overdue and (tick := connection.scalar(_NEXT_TICK, {"owner": calibrator.id})) is not None:
        times.append(tick + SOONEST_LOOK)
    due_at = max(min([*times, now + HOUR - calibrator.id * _STAGGER % (HOUR // 2)]), now + SOONEST_LOOK)
    default = next(iter(assessments.values()), Assessment("not_enough_data", "No version is live."))
    alarmed = {model: assessment for model, assessment in assessments.items() if assessment.alarms}
    groups = list(
        dict.fromkeys(name for assessment in alarmed.values() for name in assessment.alarms if name != ALL_ROWS)
    )
    sentences = [about(model, assessment.reason) for model, assessment in (alarmed or assessments).items()] or [
        default.reason
    ]
    moved = "Scores have moved away from those that the live version was fitted on."
    notes = {
        **{about(model, moved): True for model in shifted},
        "Labels have stopped arriving.": stalled,
        "The scheduled refit is overdue, or the last refit failed.": overdue,
        f"These attributes have too many values to be tracked: {untracked}.": bool(untracked),
    }
    status = Status(
        name=calibrator.name,
        version=calibrator.live_version,
        state="miscalibrated" if alarmed else default.state,
        alarm=int(any(ALL_ROWS in assessment.alarms for assessment in alarmed.values())),
        group_alarm=int(bool(groups)),
        alarm_groups=_listed(groups),
        alarm_since=((stored and stored.alarm_since) or iso(now)) if alarmed else None,
        score_shift=int(bool(shifted)),
        labels_stalled=int(stalled),
        refit_overdue=int(overdue),
        untracked_groups=untracked,
        coverage=default.coverage,
        reason=" ".join([*sentences[:_MOST_NAMED], *(note for note, applies in notes.items() if applies)]),
        checked_at=iso(now),
    )
    return Judgement(status, assessments, due_at)


def about(model: str, sentence: str) -> str:
    return sentence if model == NO_MODEL else f"Model {model!r}: {sentence}"


def _watch_rows(
    connection: sa.Connection, calibrator: StoredCalibrator, now: int, were_on: Mapping[str, list[str]]
) -> _Watch:
    stalled, delay = labels_stalled(connection, calibrator, now), calibrator.label_delay_ms
    negative = calibrator.missing_label == "negative" and not stalled
    latest = slot_boundaries(end := (now // HOUR + 1) * HOUR)
    times = [stall] if (stall := stalls_at(connection, calibrator) or 0) > now else []
    if delay:
        end = now + 1 - delay
        hours = list(range(end // HOUR * HOUR, end + 2 * HOUR, HOUR))
        if len(maturing := read_window(connection, calibrator, hours, [Part.WATCH]).tally.slots):
            times.append(hours[maturing.min()] + delay)
        if negative:  # a feed that broke some hours ago has not stalled yet, but its silence proves nothing
            end = min(end, silence_trusted_until(connection, calibrator) + 1)
    assessments, shifted = {}, []
    for model, (live, served_by) in _models(connection, calibrator).items():
        was_on = were_on.get(model, ())
        assessments[model] = Assessor(connection, calibrator, live, served_by, end, negative, was_on).assess()
        if _live_scores_shifted(connection, calibrator, live, latest):
            shifted.append(model)
    return _Watch(assessments, shifted, stalled, ", ".join(untracked_attributes(connection, calibrator.id)), times)


def _models(connection: sa.Connection, calibrator: StoredCalibrator) -> dict[str, tuple[int, Collection[int] | None]]:
    """Each model's live version and all its versions, or None if those are all there are. The default comes first.

    Versions without a model count for the default one.
    """
    in_service = calibrator.in_service()
    if not calibrator.models:
        return {NO_MODEL: (in_service[None], None)} if in_service else {}
    rows = connection.execute(_MODELS, {"owner": calibrator.id}).all()
    return {
        model or NO_MODEL: (live, [number for number, its in rows if (its or calibrator.live_model) == model])
        for model, live in in_service.items()
    }


def _live_scores_shifted(
    connection: sa.Connection, calibrator: StoredCalibrator, version: int, boundaries: Sequence[int]
) -> bool:
    tally = read_window(connection, calibrator, boundaries, [Part.WATCH], version).tally
    slots, bands, sums = sums_by_cell(tally.of_view(View.SCORE_BANDS))
    if not len(slots):
        return False
    reference = scheme_of(connection, calibrator, [version], {}).references[version]
    table = np.zeros((3, len(boundaries) - 1, len(reference["shares"])))
    table[:, slots, bands] = sums[:3]
    return scores_shifted(table, boundaries, reference)


def scores_shifted(table: Floats, boundaries: Sequence[int], reference: Reference) -> bool:
    """Whether they have, both with weights and without. `table` holds rows, Σw and Σw² by slot and band.

    Weights mend a sample that was thinned by label or score. But where only the labelled rows carry them, beside
    all the unlabelled ones, it is the plain counts that are right. A true shift shows in both.
    """
    days = np.flatnonzero(np.diff(np.array(boundaries[:-1]) // DAY, prepend=-1))
    spread = daily_spread(reference, np.add.reduceat(table[0], days))
    for length in WINDOW_DAYS:
        window = table[:, within_days(boundaries, length)]
        (rows, weights, squares), of_mean = window.sum(axis=1), spread / np.sqrt(length)
        if (
            weights.any()
            and has_shifted(reference, rows / rows.sum(), rows.sum(), of_mean)
            and has_shifted(reference, weights / weights.sum(), weights.sum() ** 2 / squares.sum(), of_mean)
        ):
            return True
    return False


def _listed(groups: list[str]) -> str:
    more = f" and {len(groups) - _MOST_NAMED:,} more" if len(groups) > _MOST_NAMED else ""
    return ", ".join(groups[:_MOST_NAMED]) + more
