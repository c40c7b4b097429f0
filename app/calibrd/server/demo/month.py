"""The demo's month. Only the world is scripted: every alarm and every refit's outcome is the service's own."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from calibrd.clock import DAY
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

_HALF_DAY = DAY // 2
_ORDERS_A_HALF_DAY = 500
_NEVER_LABELLED = 0.03
# The factor on the odds of a return: it jumps, holds for a while, and then fades.
_JUMP_DAY, _JUMP = 10, 4
_FADE_DAY, _FADED = 16, 1.5
_FRAUD_DRIFT_DAYS_AGO, _FRAUD_DRIFT = 6, 2.5
_CANARY_DAYS_AGO = 8


def play_month(context: Context, now: int, tell: Tell) -> None:
    # From a midnight, as the alarm reads whole days: the month is then the same whenever it is played.
    start = (now // DAY - DAYS) * DAY
    _play_returns(Player(context, RETURNS, "alice"), start, now, tell)
    _play_fraud(Player(context, FRAUD, "bob"), now, tell)
    _play_tickets(Player(context, TICKETS, "carol"), now, tell)


def _play_returns(player: Player, start: int, now: int, tell: Tell) -> None:
    """The whole loop, half a day at a time: logged predictions, late labels, the alarm and a refit each midnight."""
    groups = {"country": ["DE", "ES", "FR", "UK"], "device": ["desktop", "phone"]}
    world = World(GaussianNB(), [0, -1.3], groups, seed=1)
    tell(f"{player.name}: will an order be sent back? An overconfident naive Bayes model, refitted each night.")
    decision = {"costs": {"false_positive": 3, "false_negative": 2}}
    player.fit(world.cases(10_000), start, decision=decision, reason="Offer size advice where it pays")
    player.configure(CalibratorSettings(label_delay="P1D"), ScheduleRequest(cron="0 0 * * *"), start)
    tell("  day  0  Version 1 is fitted and live. It decides by cost which orders get size advice.")
    awaited: Columns = {"ids": [], "labels": []}
    narrator = _Narrator(player, start, tell)
    for begins in range(start, now, _HALF_DAY):
        day, ends = (begins - start) / DAY, min(begins + _HALF_DAY, now)
        if day == _JUMP_DAY:
            narrator.say(begins, f"Drift: returns become free, and their odds rise {_JUMP}-fold.")
        if day == _FADE_DAY:
            narrator.say(begins, "Drift: the novelty wears off, and the odds begin to sink.")
        orders = world.cases(_ORDERS_A_HALF_DAY, _odds_of_return(day))
        times = _times(world, begins, begins + _HALF_DAY, _ORDERS_A_HALF_DAY)
        orders |= {"ids": [f"order-{day}-{row}" for row in range(len(times))], "timestamps": times.tolist()}
        labels = {"ids": orders["ids"], "labels": orders.pop("labels")}
        if (times < ends).any():
            player.predict(_take(orders, times < ends), ends - 1)
        if awaited["ids"]:
            player.label(awaited, ends - 1)
        awaited = _take(labels, world.random.random(len(times)) >= _NEVER_LABELLED)
        narrator.review(ends)
    followed = f"{narrator.outcomes['promoted']} of {narrator.outcomes.total()} refits have moved the map."
    tell(f"  today   {followed} {_told(player.status(now))}")


def _odds_of_return(day: float) -> float:
    return 1.0 if day < _JUMP_DAY else float(np.interp(day, [_FADE_DAY, DAYS], [_JUMP, _FADED]))


@dataclass
class _Narrator:
    """Does a worker's rounds, and tells what comes of them."""

    player: Player
    start: int
    tell: Tell
    is_alarmed: bool = False
    outcomes: Counter[str | None] = field(default_factory=Counter)

    def say(self, now: int, words: str) -> None:
        self.tell(f"  day {(now - self.start) // DAY:2}  {words}")

    def review(self, now: int) -> None:
        """Most refits change little or nothing, so it tells only of those that answer an alarm."""
        if job := self.player.refit_if_due(now):
            self.outcomes[job.outcome] += 1
            if not self.is_alarmed:
                return
            outcome = f"promoted version {job.version}" if job.outcome == "promoted" else job.outcome or job.state
            self.say(now, f"Refit {outcome}. {job.reason}")
        status = self.player.status(now)
        if (status.state == "miscalibrated") != self.is_alarmed:
            self.is_alarmed = not self.is_alarmed
            self.say(now, _told(status) if self.is_alarmed else f"The alarm is over. {status.reason}")


def _play_fraud(player: Player, now: int, tell: Tell) -> None:
    """Rare events, a review budget, and a drift that is left for the user to mend."""
    groups = {"card": ["credit", "debit", "prepaid", "virtual"]}
    world = World(LogisticRegression(class_weight="balanced"), [0, -5.2], groups, seed=2)
    start, drift = now - DAYS * DAY, now - _FRAUD_DRIFT_DAYS_AGO * DAY
    player.fit(world.cases(20_000), start, decision={"top_share": 0.02}, reason="The team can review 2% of payments")
    player.observe(_observations(world, start, drift, 1200), drift)
    for begins, ends in pairwise([drift, drift + 2 * DAY, now]):
        player.observe(_observations(world, begins, ends, 1200, _FRAUD_DRIFT), ends)
        status = player.status(ends)
    tell(f"{player.name}: rare events that drifted {_FRAUD_DRIFT_DAYS_AGO} days ago, with no refit scheduled.")
    tell(f"  today   {_told(status)}")


def _play_tickets(player: Player, now: int, tell: Tell) -> None:
    """Classes, a guaranteed error rate, and a new model that is tried on a part of the traffic."""
    classes = ["billing", "delivery", "account", "other"]
    fields = {"classes": classes, "decision": {"error_rate": 0.1}}
    start, trial = now - DAYS * DAY, now - _CANARY_DAYS_AGO * DAY
    world = World(GaussianNB(), [0.0] * len(classes), {}, seed=3, effect=3)
    player.fit(world.cases(1500), start, model="naive-bayes-1", **fields)
    player.observe(_observations(world, start, now, 250), now)
    world = World(LogisticRegression(), [0.0] * len(classes), {}, seed=4, effect=3)
    player.fit(world.cases(1200), trial, model="logistic-2", promote="model", reason="Try the new model", **fields)
    player.observe(_observations(world, trial, now, 100), now, model="logistic-2")
    tell(f"{player.name}: support tickets in {len(classes)} classes, with no drift. A second model is on trial.")
    tell(f"  today   {_told(player.status(now))}")


def _told(status: Status) -> str:
    return f"{'ALARM. ' if status.state == 'miscalibrated' else ''}{status.reason}"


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
