"""The page in headless Chromium."""

import re
import subprocess

import numpy as np
import pytest
from scipy.special import expit

from tests.harness.api import (
    DAY,
    ago,
    binary_rows,
    calibrate,
    fit,
    multiclass_rows,
    observe,
    ok,
    stored_report,
)
from tests.harness.server import Server

HOSTILE = """</title></td><script>document.title='owned'</script><img src=x onerror=alert(1)>"'&amp;{{7*7}}\u202e"""


def over_days(rows, first, last=0):
    return rows | {
        "timestamps": np.linspace(ago(first * DAY), ago(last * DAY), len(rows["labels"])).astype(int).tolist()
    }


def centres(page, selector):
    """Of the dots as they are drawn, in shares of their plot from its bottom left."""
    return np.array(
        page.locator(selector).evaluate_all(
            """dots => dots.map(dot => {
                const d = dot.getBoundingClientRect(), p = dot.ownerSVGElement.getBoundingClientRect();
                return [(d.x + d.width / 2 - p.x) / p.width, (p.bottom - d.y - d.height / 2) / p.height];
            })"""
        )
    )


def test_with_no_calibrators_the_page_gives_a_command_that_makes_one(visit, running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs"))
    page = visit(server)
    assert page.inner_text("h1") == "No calibrators yet"
    command = page.locator("pre", has_text="curl").inner_text()
    subprocess.run(command.replace("curl", "curl --noproxy '*' --fail --silent"), shell=True, check=True)
    page.reload()
    page.get_by_role("link", name="churn").click()
    assert page.inner_text("h1") == "churn"


def test_the_figures_and_the_diagram_are_those_of_the_api(visit, server, name):
    client = server.client
    fit(client, name, binary_rows(3000, odds=2))
    observe(client, name, over_days(binary_rows(4000, odds=2, seed=1), 20))
    report, page = stored_report(client, name), visit(server, f"?name={name}")
    for key in ("ece", "log_loss", "brier"):
        assert float(page.inner_text(f"#{key}")) == pytest.approx(report[key], rel=0.005)
    assert page.inner_text("#rows") == "4,000"
    for style, bins in (("served", report["bins"]), ("raw", report["raw"]["bins"])):
        expected = np.array([[row["mean_predicted"], row["observed_rate"]] for row in bins])
        assert centres(page, f"#reliability .{style} circle") == pytest.approx(expected, abs=0.005)
        assert page.locator(f"#reliability .{style} .interval").count() == len(bins)
    assert page.locator("#trends section").count() == 5


def test_the_window_and_the_version_can_be_chosen(visit, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name)
    observe(sqlite_client, name, over_days(binary_rows(700), 60, 40))
    observe(sqlite_client, name, over_days(binary_rows(500), 20, 10))
    fit(sqlite_client, name, method="isotonic")
    page = visit(sqlite_server, f"?name={name}")
    assert page.inner_text("#rows") == "500"  # the live version has served nothing yet
    observe(sqlite_client, name, over_days(binary_rows(300), 5))
    page.reload()
    assert page.inner_text("#rows") == "300"
    for link, rows in (("All versions", "800"), ("90d", "1,500"), ("v1", "1,200")):
        page.get_by_role("link", name=link, exact=True).click()
        assert page.inner_text("#rows") == rows
    assert "version 1" in page.inner_text("#curve")
    page.get_by_role("link", name="24h").click()
    assert "No labelled predictions of version 1 in the last 24 hours" in page.inner_text("#reliability")


def test_an_alarm_is_shown_and_then_stays_beside_the_promotion_that_ended_it(visit, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name, binary_rows(3000))
    observe(sqlite_client, name, over_days(binary_rows(3000, odds=3, seed=1), 5))
    [status] = [row for row in ok(sqlite_client.get("/status")) if row["name"] == name]
    page = visit(sqlite_server, f"?name={name}")
    assert page.inner_text("#status .state") == "Miscalibrated"
    assert status["reason"] in page.inner_text("#status")
    fit(sqlite_client, name, binary_rows(3000, odds=3))
    page.reload()
    assert page.locator("#trend-ece .marker text").all_text_contents()[:2] == ["v2", "alarm →"]
    assert status["reason"] in page.inner_text("#events .promotion .banner")
    ok(sqlite_client.post(f"/calibrators/{name}/rollback"))
    page.reload()
    assert "Held by a rollback" in page.inner_text("#status")
    assert page.locator("#trend-ece g.marker").count() == 3


def test_rare_events_are_spread_over_the_diagram(visit, sqlite_server, sqlite_client, name):
    random = np.random.default_rng(0)
    logits = random.normal(-6.5, 1.2, 30_000)
    rows = {"scores": expit(logits + 1).tolist(), "labels": (random.random(30_000) < expit(logits)).tolist()}
    fit(sqlite_client, name, rows)
    observe(sqlite_client, name, over_days(rows, 10))
    across = centres(visit(sqlite_server, f"?name={name}"), "#reliability .served circle")[:, 0]
    assert np.ptp(across) > 0.5
    assert np.diff(across).min() > 0.02


def test_margins_have_no_raw_figures(visit, sqlite_server, sqlite_client, name):
    rows = binary_rows()
    rows["scores"] = [1000 * score - 500 for score in rows["scores"]]
    fit(sqlite_client, name, rows)
    observe(sqlite_client, name, over_days(rows, 10))
    page = visit(sqlite_server, f"?name={name}")
    assert page.locator("#reliability .served circle").count() == 10
    assert page.locator(".raw, #curve .ideal").count() == 0
    assert page.locator("#curve text.x").first.text_content().startswith("−")


def test_multiclass_is_drawn_by_confidence(visit, sqlite_server, sqlite_client, name):
    rows = multiclass_rows(temperature=2)
    fit(sqlite_client, name, rows, classes=["cat", "dog", HOSTILE], method="temperature")
    observe(sqlite_client, name, over_days(rows, 10))
    page = visit(sqlite_server, f"?name={name}")
    assert "Confidence in the predicted class" in page.inner_text("#reliability")
    assert page.locator("#reliability circle").count() == 20
    assert f"cat, dog, {HOSTILE}" in page.text_content("#settings")


def test_users_text_stays_text_and_flagged_groups_come_first(visit, sqlite_server, sqlite_client, name):
    name = name.ljust(128, "w")
    fair, unfair = binary_rows(3000), binary_rows(600, odds=5, seed=1)
    rows = {key: fair[key] + unfair[key] for key in fair}
    rows["groups"] = {"<b>": [f"{'w' * 120}{row % 60}" for row in range(3000)] + [HOSTILE] * 600}
    fit(sqlite_client, name, fair, model=HOSTILE)
    observe(sqlite_client, name, rows)
    page = visit(sqlite_server, f"?name={name}", java_script_enabled=True)
    assert page.locator("script, img, b").count() == 0
    assert page.title() == f"{name} · calibrd"
    assert page.text_content("#versions bdi") == HOSTILE
    first = page.locator("#groups tbody tr").first
    assert (first.locator("bdi").text_content(), first.locator(".badge").inner_text()) == (f"<b>={HOSTILE}", "Flagged")
    assert page.locator("#groups tbody tr").count() == 50
    assert "of 61 groups" in page.inner_text("#groups")

    page = visit(sqlite_server, java_script_enabled=True)
    page.get_by_role("searchbox").fill(HOSTILE)
    page.get_by_role("button", name="Find").click()
    assert page.text_content(".cards bdi") == page.get_by_role("searchbox").input_value() == HOSTILE
    assert page.locator("script, img").count() == 0


def test_each_stage_before_the_first_label_says_what_to_do_next(visit, sqlite_server, sqlite_client, name):
    held_out = fit(sqlite_client, name, promote="never")["validation"]["after"]
    page = visit(sqlite_server, f"?name={name}")
    assert "No version is live" in page.inner_text("#status")
    assert f"/calibrators/{name}/promote" in page.inner_text("#reliability")
    assert float(page.inner_text("#brier")) == pytest.approx(held_out["brier"], rel=0.005)
    assert page.locator("#curve path.served").is_visible()
    ok(sqlite_client.post(f"/calibrators/{name}/promote", json={"version": 1}))
    page.reload()
    assert f"calibrd observe {name}" in page.inner_text("#reliability")
    calibrate(sqlite_client, name, [0.2, 0.7], ids=["a", "b"])
    page.reload()
    assert "Waiting for the labels of 2 predictions" in page.inner_text("#reliability")


def test_settings_and_schedule_are_shown(visit, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name)
    ok(sqlite_client.patch(f"/calibrators/{name}", json={"label_delay": "PT36H", "retention": "P400D"}))
    ok(sqlite_client.put(f"/calibrators/{name}/schedule", json={"cron": "30 4 * * *", "timezone": "Asia/Tokyo"}))
    page = visit(sqlite_server, f"?name={name}")
    assert {"1 day and 12 hours", "400 days"} < set(page.locator("#settings dd").all_inner_texts())
    assert "30 4 * * * Asia/Tokyo" in page.inner_text("#schedule")
    assert ", 19:30" in page.inner_text("#schedule")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_both_schemes_are_legible(visit, sqlite_server, sqlite_client, name, scheme):
    fit(sqlite_client, name)
    page = visit(sqlite_server, f"?name={name}", color_scheme=scheme, viewport={"width": 1200, "height": 800})

    def luminance(selector, which):
        colour = page.locator(selector).first.evaluate(f"element => getComputedStyle(element).{which}")
        channels = np.array(re.findall(r"\d+", colour), float) / 255
        return ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722] + 0.05

    background = luminance(".card", "backgroundColor")
    assert (background > 0.5) == (scheme == "light")
    for selector in ("h1", ".note", "#versions a", ".badge.ok"):
        assert abs(np.log(luminance(selector, "color") / background)) > np.log(4.5)  # WCAG's least contrast


def test_an_unknown_name_gets_a_page(visit, sqlite_server):
    assert "no calibrator named 'absent'" in visit(sqlite_server, "?name=absent", status=404).inner_text("main")
