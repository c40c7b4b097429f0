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
from calibrd.server.store.jobs import list_jobs
from calibrd.server.store.version_cache import VersionCache


@pytest.mark.parametrize("moment", ["2024-02-29T00:00:00Z", "2025-03-30T23:59:59.999Z"])
def test_the_story_holds_at_either_end_of_a_day(sqlite_url, moment):
    now, told, database = to_ms(datetime.fromisoformat(moment)), [], Database(sqlite_url)
    migrate(database)
    play_month(Context(Settings.model_construct(), database, VersionCache(database)), now, told.append)
    with database.read() as connection:
        returns = get_calibrator(connection, RETURNS)
        outcomes = [job.outcome for job in reversed(list_jobs(connection, returns, limit=10))]
        drifted = stored_report(connection, returns, now, start=now - 16 * DAY, version=1)
        mended = stored_report(connection, returns, now, version=2)
    found = [Answer(fresh_status(database, name, now)) for name in (RETURNS, FRAUD, TICKETS)]
    database.close()
    assert outcomes[:3] == ["kept", "kept", "promoted"]
    assert {status.name: status.state for status in found} == {RETURNS: "ok", FRAUD: "miscalibrated", TICKETS: "ok"}
    assert not any(status.labels_stalled or status.refit_overdue or status.score_shift for status in found)
    assert mended["ece"] < drifted["ece"] / 4
    drift, alarm, promotion = (
        next(place for place, line in enumerate(told) if word in line) for word in ("Drift", "ALARM", "promoted")
    )
    assert drift < alarm < promotion
