import pytest

from calibrd.server.store.rows.label_deliveries import usual_gap
from tests.harness.api import DAY, HOUR, ago, calibrate, fit, label, ok


@pytest.mark.parametrize(
    ("hours", "gap"),
    [
        ([0], 0),
        ([0, 24, 48], 24),
        ([week * 168 + hour for week in range(4) for hour in range(3)], 166),
        ([*range(50), *range(300, 350)], 1),
    ],
)
def test_the_usual_gap(hours, gap):
    assert usual_gap([hour * HOUR for hour in hours]) == gap * HOUR


def test_labels_are_stalled_until_one_arrives(client, name):
    def stalled():
        return next(row["labels_stalled"] for row in ok(client.get("/status")) if row["name"] == name)

    fit(client, name, method="identity")
    calibrate(client, name, [0.5], ids=["new"])
    assert stalled() == 0
    calibrate(client, name, [0.5], ids=["old"], timestamps=[ago(2 * DAY)])
    assert stalled() == 1
    label(client, name, ["old"], [1])
    assert stalled() == 0
