from collections import Counter
from datetime import datetime

import pytest

from calibrd.answers import Answer
from calibrd.clock import DAY, to_ms
from calibrd.server.db.engine import Database
from calibrd.server.demo.month import FRAUD, RETURNS, TICKETS, play_month
from calibrd.server.migrate import migrate
from calibrd.server.services.context import Context
from calibrd.server.services.reports import stored_report
from calibrd.server.services.status import fresh_status
from calibrd.server.settings import Settings
from calibrd.server.store.calibrators import get_calibrator
from calibrd.server.store.history import RoutineRefits, list_alarms, page_of_events
from calibrd.server.store.jobs import list_jobs
from calibrd.server.store.version_cache import VersionCache


@pytest.mark.parametrize("moment", ["2024-02-29T00:00:00Z", "2025-03-30T23:59:59.999Z"])
def test_the_story_holds_at_either_end_of_a_day(sqlite_url, moment):
    now, told, database = to_ms(datetime.fromisoformat(moment)), [], Database(sqlite_url)
    migrate(database)
    play_month(Context(Settings.model_construct(), database, VersionCache(database)), now, told.append)
    with database.read() as connection:
        returns, fraud = (get_calibrator(connection, name) for name in (RETURNS, FRAUD))
        outcomes = Counter(job.outcome for job in list_jobs(connection, returns, limit=100))
        alarms, [unmended] = list_alarms(connection, returns), list_alarms(connection, fraud)
        drift = (now // DAY - 20) * DAY
        drifted = stored_report(connection, returns, now, start=drift, end=drift + DAY)
        tracked = stored_report(connection, returns, now, start=drift + 5 * DAY)
        folded = page_of_events(connection, returns, limit=20, before=None, end=None, fold=True)
    found = [Answer(fresh_status(database, name, now)) for name in (RETURNS, FRAUD, TICKETS)]
    database.close()
    assert outcomes.total() == 30
    assert outcomes["promoted"] >= 3
    assert drift < alarms[-1].start < alarms[-1].end < drift + 5 * DAY
    assert now - 6 * DAY < unmended.start < now
    assert {status.name: status.state for status in found} == {RETURNS: "ok", FRAUD: "miscalibrated", TICKETS: "ok"}
    assert not any(status.labels_stalled or status.refit_overdue or status.score_shift for status in found)
    assert tracked["ece"] < drifted["ece"] / 4
    assert tracked["selected"] > 2 * drifted["selected"]
    story = ("Drift", "ALARM", "promoted", "The alarm is over")
    places = [next(place for place, line in enumerate(told) if words in line) for words in story]
    assert places == sorted(places)

    # A month of nightly refits leaves the first fit and the alarm on the first page of events.
    runs = [entry for entry in folded.entries if isinstance(entry, RoutineRefits)]
    assert folded.next_before is None
    assert (sum(run.refits for run in runs), sum(run.promoted for run in runs)) == (30, outcomes["promoted"])
