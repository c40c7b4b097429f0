"""The demo's month. Only the world is scripted: every alarm and every refit's outcome is the service's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from calibrd.clock import DAY, to_datetime
from calibrd.data.sample import Bools, Ints
from calibrd.server.demo.player import Player
from calibrd.server.demo.world import Columns, World
from calibrd.server.schemas.calibrators import CalibratorSettings
from calibrd.server.schemas.jobs import ScheduleRequest
from calibrd.server.schemas.monitoring import Status
from calibrd.server.services.context import Context

Tell = Callable[[str], object]

RETURNS, FRAUD, TICKETS = "demo-returns", "demo-fraud", "demo-tickets"
DAYS = 30

_ORDERS_A_DAY = 800
_RETURNS_DRIFT_DAY, _RETURNS_DRIFT = 13, 2.5
_NEVER_LABELLED = 0.03
_FRAUD_DRIFT_DAYS_AGO, _FRAUD_DRIFT = 6, 2.5


def play_month(context: Context, now: int, tell: Tell) -> None:
    # From a midnight, as the alarm reads whole days: the month is then the same whenever it is played.
    start = (now // DAY - DAYS) * DAY
    _play_returns(Player(context, RETURNS), start, now, tell)
    _play_fraud(Player(context, FRAUD), now, tell)
    _play_tickets(Player(context, TICKETS), now, tell)


def _play_returns(player: Player, start: int, now: int, tell: Tell) -> None:
    """The whole loop, day by day: logged predictions, late labels and a weekly gated refit."""
    groups = {
        "country": {"DE": 1.0, "ES": 1.0, "FR": 1.0, "NL": 1.0, "UK": 1.0},
        "device": {"desktop": 1.0, "phone": 1.0, "tablet": 1.0},
    }
    world = World(GaussianNB(), [0, -1.3], groups, seed=1)
    tell(f"{player.name}: will an order be sent back? An overconfident naive Bayes model, refitted weekly.")
    player.fit(world.cases(10_000), start, model="naive-bayes-1")
    weekly = ScheduleRequest(cron=f"0 0 * * {to_datetime(start):%w}", window="P14D")
    player.configure(CalibratorSettings(label_delay="P1D"), weekly, start)
    tell("  day  0  Version 1 is fitted and live.")
    awaited: Columns = {"ids": [], "labels": []}
    alarm = 0
    for day in range(DAYS + 1):
        if day == _RETURNS_DRIFT_DAY:
            tell(f"  day {day:2}  Drift: returns become free, and their odds rise {_RETURNS_DRIFT}-fold.")
        orders = world.cases(_ORDERS_A_DAY, _RETURNS_DRIFT if day >= _RETURNS_DRIFT_DAY else 1)
        midnight = start + (day + 1) * DAY
        times = _times(world, midnight - DAY, midnight, _ORDERS_A_DAY)
        orders |= {"ids": [f"order-{day}-{row}" for row in range(_ORDERS_A_DAY)], "timestamps": times.tolist()}
        labels = {"ids": orders["ids"], "labels": orders.pop("labels")}
        moment = min(midnight - 1, now)
        if (times <= moment).any():
            player.predict(_take(orders, times <= moment), moment)
        if awaited["ids"]:
            player.label(awaited, moment)
        awaited = _take(labels, world.random.random(_ORDERS_A_DAY) >= _NEVER_LABELLED)
        if midnight <= now:
            alarm = _review(player, day + 1, midnight, alarm, tell)
    tell(f"  today   {_told(player.status(now))}")


def _review(player: Player, day: int, now: int, alarm: int, tell: Tell) -> int:
    """Tells if the alarm has come on, and runs the refit if it is due. Returns the alarm."""
    status = player.status(now)
    if status.alarm > alarm:
        tell(f"  day {day:2}  {_told(status)}")
    if job := player.refit_if_due(now):
        outcome = f"promoted version {job.version}" if job.outcome == "promoted" else job.outcome
        tell(f"  day {day:2}  Refit {outcome}. {job.reason}")
    return status.alarm


def _play_fraud(player: Player, now: int, tell: Tell) -> None:
    """Rare events, a group that the model misjudges, and a drift that is left for the user to mend."""
    groups = {"card": {"credit": 1.0, "debit": 1.0, "prepaid": 1.8, "virtual": 1.0}}
    world = World(LogisticRegression(class_weight="balanced"), [0, -5.2], groups, seed=2)
    start, drift = now - DAYS * DAY, now - _FRAUD_DRIFT_DAYS_AGO * DAY
    player.fit(world.cases(30_000), start, model="logistic-balanced-1")
    player.observe(_observations(world, start, drift, 2000), drift)
    player.observe(_observations(world, drift, now, 2000, _FRAUD_DRIFT), now)
    tell(f"{player.name}: rare events that drifted {_FRAUD_DRIFT_DAYS_AGO} days ago, with no refit scheduled.")
    tell(f"  today   {_told(player.status(now))}")


def _play_tickets(player: Player, now: int, tell: Tell) -> None:
    classes = ["billing", "delivery", "account", "other"]
    world = World(GaussianNB(), [0.0] * len(classes), {}, seed=3)
    start = now - DAYS * DAY
    player.fit(world.cases(3000), start, model="naive-bayes-1", classes=classes)
    player.observe(_observations(world, start, now, 400), now)
    tell(f"{player.name}: support tickets in {len(classes)} classes, with no drift.")
    tell(f"  today   {_told(player.status(now))}")


def _told(status: Status) -> str:
    return f"{'ALARM. ' if status.alarm else ''}{status.reason}"


def _times(world: World, start: int, end: int, rows: int) -> Ints:
    return np.sort(world.random.integers(start, end, rows))


def _observations(world: World, start: int, end: int, rows_a_day: int, odds: float = 1.0) -> Columns:
    rows = rows_a_day * (end - start) // DAY
    return world.cases(rows, odds) | {"timestamps": _times(world, start, end, rows).tolist()}


def _take(columns: Columns, rows: Bools) -> dict[str, Any]:
    return {
        name: _take(column, rows) if isinstance(column, dict) else np.array(column)[rows].tolist()
        for name, column in columns.items()
    }
