import random
from contextlib import suppress

from calibrd.data.signature import Signature
from calibrd.errors import Problem
from calibrd.server.db.engine import Database
from calibrd.server.db.tables.calibrators import live_periods
from calibrd.server.migrate import migrate
from calibrd.server.schemas.events import NOBODY
from calibrd.server.store.calibrators import get_calibrator, lock_or_create_calibrator
from calibrd.server.store.promotion import drop_model, promote, roll_back
from calibrd.server.store.versions import NewVersion, insert_version

MODELS = [None, "a", "b", "c"]
EMPTY = {"method": "", "options": {}, "rows": 0, "findings": {}, "score_reference": {}, "curve": []}


def test_any_history_leaves_each_model_with_a_version_of_its_own(sqlite_url):
    database, chance = Database(sqlite_url), random.Random(0)
    migrate(database)
    with database.write() as connection:
        calibrator = lock_or_create_calibrator(connection, "fraud", Signature("probability"), 0)
        model_of, dropped = {}, set()
        for model in MODELS * 3:
            new = NewVersion(calibrator.signature, EMPTY | {"model": model, "checksum": "", "blob": b""})
            model_of[insert_version(connection, calibrator, new, 0, NOBODY)] = model
        for now in range(1, 400):
            before, number, action = calibrator, chance.choice(list(model_of)), chance.random()
            model = model_of[number]
            with suppress(Problem):
                if action < 0.45:
                    promote(connection, before, number, model, now, NOBODY, model_alone=action < 0.2)
                    dropped.discard(model)
                elif action < 0.9:
                    model = model if action < 0.65 else None
                    after = roll_back(connection, before, model, None, now, NOBODY)
                    assert after.version_for(model) != before.version_for(model)
                    assert after.is_held(model)
                elif model:
                    drop_model(connection, before, model, now, NOBODY)
                    dropped.add(model)
            calibrator = get_calibrator(connection, "fraud")
            live = calibrator.in_service()
            assert all(model_of[number] == model for model, number in live.items())
            assert live.get(calibrator.live_model) == calibrator.live_version
            assert calibrator.is_held(calibrator.live_model) == calibrator.held
            assert not dropped & live.keys()
            still_open = connection.execute(live_periods.select().where(live_periods.c.end.is_(None)))
            assert sorted(period.version for period in still_open) == sorted(live.values())
    database.close()
