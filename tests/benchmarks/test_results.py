import pytest

from benchmarks.speed.results import HEADINGS, Reading, Result


def row(ours, rivals, **target):
    return dict(zip(HEADINGS, Result("table", "case", "size", ours, rivals, **target).cells(), strict=True))


def test_a_speedup_is_over_the_fastest_rival():
    cells = row(0.001, {"slow": Reading(0.01), "fast": Reading(0.0015)}, speedup=2)
    assert (cells["beside"], cells["ratio"], cells["met"], cells["others"]) == ("fast", "1.5×", "**no**", "slow 10 ms")


def test_a_rival_that_was_stopped_gives_a_bound():
    cells = row(0.1, {"slow": Reading(0.5, cut_short=True)}, speedup=2)
    assert (cells["theirs"], cells["ratio"], cells["met"]) == ("> 500 ms", "> 5×", "yes")


def test_a_speedup_with_no_rival_has_no_verdict():
    assert row(0.1, {}, speedup=2)["met"] == ""


@pytest.mark.parametrize(("ours", "verdict"), [(2, "yes"), (2.001, "**no**")])
def test_upper_limits_are_judged_before_rounding(ours, verdict):
    assert row(ours, {"base": Reading(1)}, multiple=2)["met"] == verdict
    assert row(ours, {}, ceiling=2)["met"] == verdict
