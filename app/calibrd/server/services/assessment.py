"""Whether the probabilities that one upstream model's versions served are miscalibrated, and not yet mended.

The roll-ups settle most cases. Rows are read only to allow for clusters or try the live map when the alarm would fire,
and to leave out the live version's own rows when it would not.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from calibrd.clock import HOUR
from calibrd.data.kind import TRAITS
from calibrd.data.sample import Bools, Calibrated, Ints
from calibrd.data.stored import StoredRows
from calibrd.drift.alarm import (
    HISTORY_DAYS,
    MIN_RARER_ROWS,
    MIN_ROWS,
    RANGES,
    STAYS_ON,
    Finding,
    History,
    examine,
    is_mostly_gone,
)
from calibrd.evaluation import judged_kind
from calibrd.metrics.binned import Binning
from calibrd.metrics.cells import Cells
from calibrd.metrics.own_rows import OWN_SHARE, own_shares
from calibrd.server.schemas.monitoring import CalibratorState
from calibrd.server.services.judged_rows import as_sample, counted, judged_sample, newest_rows, with_clusters
from calibrd.server.services.served import Served, slot_boundaries, within_days
from calibrd.server.store.calibrators import StoredCalibrator
from calibrd.server.store.rollups.group_register import registered_numbers
from calibrd.server.store.rollups.reading import LabelCounts, count_labels, labelled
from calibrd.server.store.rollups.tally import Part, Tally, View, joined
from calibrd.server.store.rollups.tallying import Scheme, tally_rows
from calibrd.server.store.rollups.windows import Window, read_window
from calibrd.server.store.versions import get_version, load_calibrator

ALL_ROWS = ""  # among the names of the groups in alarm
COVERAGE_DAYS = 30

_PARTS = [Part.WATCH, Part.GROUPS]
_GROUP_DAYS, _FEWEST_GROUP_DAYS = 500 * HISTORY_DAYS, 7
_OWN_ROWS_MATTER = 3  # until so many times the fit's rows have been labelled


class Assessment(NamedTuple):
    """What one model's rows show."""

    state: CalibratorState
    reason: str
    alarms: tuple[str, ...] = ()  # `ALL_ROWS` and the names of groups, worst first
    coverage: float | None = None


NO_ROWS = Assessment("not_enough_data", f"No mature prediction is stored from the last {HISTORY_DAYS} days.")


class _Alarm(NamedTuple):
    name: str  # `ALL_ROWS`, or a group's
    slot: int  # among all slots, where its window begins
    finding: Finding


@dataclass
class Assessor:
    """One model's rows up to `end`. `was_on` names its alarms at the last look."""

    connection: sa.Connection
    calibrator: StoredCalibrator
    live_version: int
    versions: Collection[int] | None  # None for all
    end: int
    silence_is_negative: bool
    was_on: Collection[str]

    def assess(self) -> Assessment:
        tally, self._served_by = self._read(self.versions)
        self._own: Bools = np.zeros(len(self._boundaries) - 1, np.bool_)  # the `_own_slots`, once they are left out
        if not len(tally.keys):
            return NO_ROWS
        counts = np.array(count_labels(tally, View.ALARM, len(self._boundaries) - 1))
        coverage = self._coverage(counts[within_days(self._boundaries, COVERAGE_DAYS)])
        deciding, least = self._coverage(counts) if coverage is None else coverage, self.calibrator.min_coverage
        assessment = None
        # Labels that go missing do not show that an alarm is over.
        if (is_covered := deciding is None or deciding >= least) or self.was_on:
            assessment = self._judge(labelled(_in_slots(tally, self._covered(counts)), self.silence_is_negative))
        if assessment is None or not (is_covered or assessment.alarms):
            reason = f"Only {deciding:.1%} of mature predictions have a label; min_coverage is {least:.1%}."
            assessment = Assessment("not_enough_data", reason)
        return assessment._replace(coverage=coverage)

    @cached_property
    def _boundaries(self) -> list[int]:
        return slot_boundaries(self.end)

    @cached_property
    def _group_numbers(self) -> Mapping[str, int]:
        return registered_numbers(self.connection, self.calibrator.id)

    @cached_property
    def _first_group_slot(self) -> int:
        """Many groups are watched over fewer days, which bounds the work."""
        days = max(_GROUP_DAYS // max(len(self._group_numbers), 1), _FEWEST_GROUP_DAYS)
        return int(within_days(self._boundaries, days).argmax())

    def _read(self, versions: Collection[int] | None) -> Window:
        boundaries, first = self._boundaries, self._first_group_slot
        later = read_window(self.connection, self.calibrator, boundaries[first:], _PARTS, versions)
        if not first:
            return later
        earlier = read_window(self.connection, self.calibrator, boundaries[: first + 1], [Part.WATCH], versions)
        tally = joined([earlier.tally, later.tally.moved(np.arange(first, len(boundaries)))])
        return Window(tally, earlier.versions | later.versions)

    def _coverage(self, counts: Ints) -> float | None:
        return LabelCounts(*counts.sum(axis=0).tolist()).coverage(self.silence_is_negative)

    def _covered(self, counts: Ints) -> Bools:
        """The labels that come first are seldom a fair sample, so a poorly covered hour or day is left out."""
        least, predictions = self.calibrator.min_coverage * (1 - 1e-12), counts[:, :2].sum(axis=1)
        covered: Bools = self.silence_is_negative | (counts[:, 0] >= least * predictions)
        last_day = within_days(self._boundaries, 1)
        if (self._coverage(counts[last_day]) or 0) < least:  # an hour of a few rows is then covered by chance
            covered &= ~last_day | (predictions >= MIN_ROWS)
        return covered

    def _judge(self, tally: Tally) -> Assessment:
        served = Served.of(tally, self._boundaries)
        assessment = self._assess_history(served)
        if served is None or assessment.alarms or not (own := self._own_slots(served)).any():
            return assessment
        tally, self._own = _in_slots(tally, ~own), own
        if others := self._served_by - {self.live_version}:
            theirs = labelled(self._read(others).tally, self.silence_is_negative)
            tally = joined([tally, _in_slots(theirs, own & np.isin(range(len(own)), served.slots))])
        assessment = self._assess_history(Served.of(tally, self._boundaries))
        note = f"The rows that version {self.live_version} was fitted on are no evidence for it, and are left out."
        return assessment._replace(reason=f"{assessment.reason} {note}")

    def _assess_history(self, served: Served | None) -> Assessment:
        if served is None:
            return Assessment("not_enough_data", f"Fewer than {MIN_ROWS} labelled predictions can be judged.")
        alarms, note = self._alarms(served), ""
        if alarms and (View.CLUSTERED in served.tally.views or self._served_by != {self.live_version}):
            first = min(alarm.slot for alarm in alarms)
            rows = self._newest_rows(first, self.versions)
            effects = self._cluster_effects(served, rows, first)
            alarms = self._alarms(served, effects, first) if effects else alarms
            if alarms and not (alarms := self._unmended(alarms, served, rows, effects)):
                reason = f"What was served was miscalibrated, but version {self.live_version} mends those rows."
                return Assessment("ok", reason)
            if (rows.versions != self.live_version).any():
                note = f" The live version, {self.live_version}, does not mend those rows."
        if alarms:
            return Assessment(
                "miscalibrated", self._explain(alarms, served) + note, tuple(alarm.name for alarm in alarms)
            )
        if (rarer_rows := int(served.ranges.windows(0).rarer[0, 0])) < MIN_RARER_ROWS:
            reason = (
                f"Too few labelled predictions: {rarer_rows} of the rarer outcome are expected among them, "
                f"and judging takes {MIN_RARER_ROWS}."
            )
            return Assessment("not_enough_data", reason)
        return Assessment("ok", "No miscalibration beyond the tolerance is evident.")

    def _names(self, served: Served) -> list[str]:
        """Of the series of `served.groups`."""
        if served.groups is None:
            return []
        names = {number: name for name, number in self._group_numbers.items()}
        return [names[number] for number in served.groups[0].tolist()]

    def _alarms(self, served: Served, effects: Mapping[str, float] | None = None, first: int = 0) -> list[_Alarm]:
        """The strongest finding on all rows, and then one for each group, in windows from slot `first` on."""
        effects = effects or {}
        histories: list[tuple[list[str], History, History | None]] = [([ALL_ROWS] * len(RANGES), served.ranges, None)]
        if served.groups is not None:
            histories.append((self._names(served), served.groups[1], served.ranges))
        alarms: dict[str, _Alarm] = {}
        for names, history, overall in histories:
            earliest = first if overall is None else max(first, self._first_group_slot)
            findings = examine(
                history,
                self.calibrator.alarm_tolerance,
                overall=overall,
                cluster_effects=np.array([effects.get(name, 1.0) for name in names]),
                earliest=min(int(served.slots.searchsorted(earliest)), len(served.slots) - 1),
                least_strengths=np.array([STAYS_ON if name in self.was_on else 1.0 for name in names]),
            )
            for finding in findings:
                name = names[finding.series]
                alarms.setdefault(name, _Alarm(name, int(served.slots[finding.slot]), finding))
        return list(alarms.values())

    def _newest_rows(self, first: int, versions: Collection[int] | None) -> StoredRows:
        rows = newest_rows(self.connection, self.calibrator, self._boundaries[first], self.end, versions)
        rows = rows.take(np.flatnonzero((rows.versions != self.live_version) | ~self._own[self._slots_of(rows)]))
        return counted(rows, self.calibrator.signature.score_type, self.silence_is_negative)

    def _slots_of(self, rows: StoredRows) -> Ints:
        return np.searchsorted(self._boundaries, rows.times, side="right") - 1

    def _cluster_effects(self, served: Served, rows: StoredRows, first: int) -> dict[str, float]:
        """By the name of the alarm, from `rows`, which are some of those from slot `first` on."""
        sample, answer = judged_sample(rows, self.calibrator.signature.score_type)
        if sample.clusters is None:
            return {}
        share = len(sample) / served.cells.rows[served.slots[served.cells.subsets] >= first].sum()
        cells = with_clusters(served.whole, sample, answer, share)
        effects = {
            ALL_ROWS: max(
                cells.cluster_effects(starts).max() for starts in (cells.firsts, Binning(bins=4).starts(cells))
            )
        }
        if names := self._names(served):
            ones = np.ones(len(names))
            groups = with_clusters(Cells(ones, ones, ones, firsts=np.arange(len(names))), sample, answer, share, names)
            effects |= zip(names, groups.cluster_effects(groups.firsts).tolist(), strict=True)
        return effects

    def _unmended(
        self, alarms: list[_Alarm], served: Served, rows: StoredRows, effects: Mapping[str, float]
    ) -> list[_Alarm]:
        """The alarms that remain if the live map answers for the rows that other versions served."""
        first = min(alarm.slot for alarm in alarms)
        rows = rows.take(np.flatnonzero(np.isin(self._slots_of(rows), served.slots)))
        others = np.flatnonzero(rows.versions != self.live_version)
        if not len(others):
            return alarms
        live, their = load_calibrator(self.connection, self.calibrator, self.live_version), rows.take(others)
        answer = live.apply(np.ascontiguousarray(their.scores), their.groups, their.times)
        tracked = {name.partition("=")[0] for name in self._group_numbers}
        groups = {name: attribute for name, attribute in rows.groups.items() if name in tracked}
        rows = replace(rows, served=_overwritten(rows.served, others, answer), groups=groups)
        scheme = Scheme(self.calibrator.signature.score_type, {}, self._group_numbers)
        earlier = served.tally.take(served.tally.slots < first)
        tally = joined(
            [earlier, labelled(tally_rows(rows, self._slots_of(rows), scheme, _PARTS), self.silence_is_negative)]
        )
        rescored = Served.of(tally, self._boundaries)
        if rescored is None:
            return alarms
        remaining = {alarm.name for alarm in self._alarms(rescored, effects, first)}
        places = {name: place for place, name in enumerate(self._names(rescored))}

        def is_mended(alarm: _Alarm) -> bool:
            """A lack of evidence is not enough: the error itself must be gone."""
            history, series = rescored.ranges, alarm.finding.series
            if rescored.groups is not None and alarm.name in places:
                history, series = rescored.groups[1], places[alarm.name]
            elif alarm.name != ALL_ROWS:
                return False
            errors = history.windows(series).error[0, rescored.slots >= alarm.slot]
            error, tolerance = alarm.finding.error, self.calibrator.alarm_tolerance
            return len(errors) > 0 and bool(is_mostly_gone(abs(error), np.sign(error) * errors[0], tolerance))

        return [alarm for alarm in alarms if alarm.name in remaining or not is_mended(alarm)]

    def _own_slots(self, served: Served) -> Bools:
        """The slots in which the live version served mostly the rows of its own fit."""
        own = np.zeros(len(self._boundaries) - 1, np.bool_)
        if self.live_version not in self._served_by:
            return own
        version = get_version(self.connection, self.calibrator, self.live_version)
        sketch, tally = (version.score_reference or {}).get("sketch"), served.tally
        if self._served_by != {self.live_version}:
            tally = read_window(
                self.connection, self.calibrator, self._boundaries, [Part.WATCH], self.live_version
            ).tally
        counts = count_labels(labelled(tally, self.silence_is_negative), View.ALARM, len(own))
        rows_by_slot = np.sum(counts, axis=1)
        if sketch and 0 < rows_by_slot.sum() <= _OWN_ROWS_MATTER * version.rows:
            rows = self._newest_rows(int(np.flatnonzero(rows_by_slot)[0]), [self.live_version])
            sample = as_sample(rows, self.calibrator.signature.score_type)
            own = (own_shares(sketch, sample, self._slots_of(rows), len(own)) >= OWN_SHARE) & (rows_by_slot > 0)
        return own

    def _explain(self, alarms: list[_Alarm], served: Served) -> str:
        sentences, groups = [], [alarm for alarm in alarms if alarm.name != ALL_ROWS]
        if alarms[0].name == ALL_ROWS:
            finding = alarms[0].finding
            observed, predicted = served.rates(finding.slot)
            sentences.append(
                f"Over the last {self._length(alarms[0].slot)}, {RANGES[finding.series]} {self._served_words()} were "
                f"{_direction(finding)}. The overall {self._rate_words()} was {100 * observed:.3g}%, against "
                f"{100 * predicted:.3g}% predicted."
            )
        if groups:
            more = f" Other groups that are off: {len(groups) - 1:,}." if len(groups) > 1 else ""
            sentences.append(
                f"Over the last {self._length(groups[0].slot)}, the probabilities for {groups[0].name} were "
                f"{_direction(groups[0].finding)}.{more}"
            )
        return " ".join(sentences)

    def _length(self, slot: int) -> str:
        hours = -((self._boundaries[slot] - self.end) // HOUR)
        count, unit = (hours, "hour") if hours <= 48 else (round(hours / 24), "day")
        mature = " of mature rows" if self.calibrator.label_delay_ms else ""
        return f"{unit}{mature}" if count == 1 else f"{count} {unit}s{mature}"

    def _served_words(self) -> str:
        return f"of version {min(self._served_by)}" if len(self._served_by) == 1 else "that were served"

    def _rate_words(self) -> str:
        return TRAITS[judged_kind(self.calibrator.signature)].rate


def _in_slots(tally: Tally, kept: Bools) -> Tally:
    return tally if kept.all() else tally.take(kept[tally.slots])


def _overwritten(served: Calibrated, rows: Ints, answer: Calibrated) -> Calibrated:
    columns: list[Any] = [None if column is None else column.copy() for column in served[:3]]
    for column, new in zip(columns, answer, strict=False):
        if column is not None:
            column[rows] = new
    return Calibrated(*columns)


def _direction(finding: Finding) -> str:
    return "too low" if finding.error > 0 else "too high"
