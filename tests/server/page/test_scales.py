import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibrd.server.api.page.formats import duration, number, percent
from calibrd.server.api.page.scales import linear_scale, log_odds_scale, log_scale
from calibrd.server.schemas.words import cron_in_words

FLOATS = st.lists(st.floats(-1e300, 1e300), min_size=1, max_size=4)
PROBABILITIES = st.lists(st.floats(0, 1), min_size=1, max_size=4)


@pytest.mark.parametrize(
    ("make", "strategy"), [(linear_scale, FLOATS), (log_odds_scale, PROBABILITIES), (log_scale, PROBABILITIES)]
)
@settings(derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_any_values_keep_their_order_on_an_axis_with_few_and_distinct_labels(make, strategy, data):
    values = sorted(data.draw(strategy))
    scale = make(values)
    places = [0, *map(scale.at, values), 100]
    assert places == sorted(places)
    assert len({tick.label for tick in scale.ticks}) == len(scale.ticks) <= 7


def test_axes_end_on_round_numbers():
    assert [tick.label for tick in linear_scale([-0.13, 0.27]).ticks] == ["−0.2", "−0.1", "0", "0.1", "0.2", "0.3"]
    assert [tick.label for tick in log_odds_scale([0.0001, 0.1]).ticks] == ["0.01%", "0.1%", "1%", "10%"]


def test_small_and_nearly_certain_figures_keep_their_digits():
    assert [*map(number, (0.000123456, 0.5, -1.5, 1234.5, 0, None))] == [
        "0.000123",
        "0.500",
        "−1.50",
        "1,234",
        "0",
        "–",
    ]
    assert [*map(percent, (0.00002, 0.1234, 0.99991, 1))] == ["0.002%", "12.3%", "99.991%", "100%"]
    assert [*map(duration, ("PT0S", "P1D", "PT90M", "PT5S"))] == ["none", "1 day", "1 hour and 30 minutes", "5 seconds"]


@pytest.mark.parametrize(
    ("cron", "words"),
    [
        ("30 4 * * *", "at 04:30, every day"),
        ("*/15 * * * *", "every 15 minutes"),
        ("0 0 1 * 1", "at 00:00, on day 1 of the month, or on Monday"),
        ("0 3 L * *", "at 03:00, on the last day of the month"),
    ],
)
def test_schedules_are_put_in_words(cron, words):
    assert cron_in_words(cron) == words
