"""Release 0.1.0's database, as it would be had it stopped with work to do and a history of models."""

from pathlib import Path

import pytest

from calibrd.server.db.engine import Database
from tests.golden.test_earlier_releases import read
from tests.harness.api import calibrate, finished, ok
from tests.harness.server import Server
from tests.harness.waiting import wait_for

RELEASE = Path(__file__).with_name("0.1.0")
CHANGES = (
    "UPDATE jobs SET finished_at = NULL, outcome = NULL, version = NULL, "
    "state = CASE calibrator_id WHEN 1 THEN 'running' ELSE 'queued' END",
    "UPDATE schedules SET due_at = 0 WHERE calibrator_id = 2",
    "UPDATE versions SET model = CASE number WHEN 16 THEN 'other' ELSE 'main' END "
    "WHERE calibrator_id = 1 AND number > 14",
)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_jobs_schedules_and_rollbacks_carry_on_after_the_upgrade(request, running, tmp_path, kind):
    if kind == "sqlite":
        (tmp_path / "calibrd.db").write_bytes(read(RELEASE, "sqlite.db"))
        url = f"sqlite:///{tmp_path}/calibrd.db"
    else:
        url = request.getfixturevalue("postgres").restore(read(RELEASE, "postgresql.sql"))
    database = Database(url)
    with database.write() as connection:
        for change in CHANGES:
            connection.exec_driver_sql(change)
    database.close()
    client = running(Server(url)).client
    wait_for(lambda: len(ok(client.get("/calibrators/multiclass/jobs"))) == 2)
    jobs = [job for name in ("binary", "multiclass") for job in ok(client.get(f"/calibrators/{name}/jobs"))]
    assert [finished(client, job["id"])["outcome"] for job in jobs] == ["stored", "skipped", "stored"]
    assert ok(client.get("/calibrators/binary/schedule")).items() >= {"cron": "0 0 29 2 *", "window": "P7D"}.items()

    periods = ok(client.get("/calibrators/binary/versions/17"))["live_periods"]
    assert [period["end"] is None for period in periods] == [False, True]
    assert ok(client.get("/calibrators/binary/models")) == [
        {"model": "main", "live_version": 17, "held": True, "default": True}
    ]
    earlier = [ok(client.post("/calibrators/binary/rollback")) for _ in range(4)]
    assert [(answer["live_version"], answer["live_model"]) for answer in earlier] == [
        (16, "other"),
        (15, "main"),
        (14, None),
        (13, None),
    ]
    assert calibrate(client, "binary", [0.5])["version"] == 13
