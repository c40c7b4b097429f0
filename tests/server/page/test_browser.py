"""The page in headless Chromium."""

import re

import numpy as np
import pytest
from scipy.special import expit

import calibrd
from calibrd.clock import iso
from tests.harness.api import (
    DAY,
    ago,
    binary_rows,
    calibrate,
    fit,
    multiclass_rows,
    observe,
    ok,
    refit,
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


def as_csv(**columns):
    return "\n".join(",".join(map(str, row)) for row in [columns, *zip(*columns.values(), strict=True)])


def points_of(bins):
    return np.array([[row["mean_predicted"], row["observed_rate"]] for row in bins])


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


def test_with_no_calibrators_the_page_gives_commands_that_make_one(visit, run_hint, running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs", api_keys="admin/alice:secret"))
    page = visit(server, http_credentials={"username": "any", "password": "secret"})
    assert page.inner_text("h1") == "No calibrators yet"
    rows = binary_rows()
    run_hint(page.locator("pre", has_text="curl"), key="secret")
    run_hint(page.locator(".command"), {"scores.csv": as_csv(score=rows["scores"], label=rows["labels"])}, key="secret")
    page.reload()
    page.get_by_role("link", name="churn").click()
    assert page.inner_text("h1") == "churn"
    assert ["by alice" in row for row in texts(page, "#versions tbody tr")] == [True, True]


def test_the_figures_and_the_diagram_are_those_of_the_api(visit, server, name):
    client = server.client
    fit(client, name, binary_rows(3000, odds=2))
    observe(client, name, over_days(binary_rows(4000, odds=2, seed=1), 20))
    report, page = stored_report(client, name), visit(server, f"?name={name}")
    for key in ("ece", "log_loss", "brier"):
        assert float(page.inner_text(f"#{key}")) == pytest.approx(report[key], rel=0.005)
    assert page.inner_text("#rows") == "4,000"
    for style, bins in (("served", report["bins"]), ("raw", report["raw"]["bins"])):
        assert centres(page, f"#reliability .{style} circle") == pytest.approx(points_of(bins), abs=0.005)
        assert page.locator(f"#reliability .{style} .interval").count() == len(bins)
    written = [float(text[:-1]) / 100 for text in texts(page, "#reliability .numbers td:nth-child(2)")]
    assert written == pytest.approx(points_of(report["bins"] + report["raw"]["bins"])[:, 1], rel=0.005)
    assert page.locator("#trends section").count() == 6
    for chart in page.locator("#trends section").all():
        assert chart.locator(".numbers tbody tr").count() == chart.locator(".served circle").count() >= 19


def test_the_window_and_the_version_can_be_chosen(visit, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name)
    observe(sqlite_client, name, over_days(binary_rows(700), 60, 40))
    observe(sqlite_client, name, over_days(binary_rows(500), 20, 10))
    fit(sqlite_client, name, method="isotonic")
    page = visit(sqlite_server, f"?name={name}")
    observe(sqlite_client, name, over_days(binary_rows(300), 5))
    page.reload()
    assert page.inner_text("#rows") == "800"
    for link, rows in (("Version 2", "300"), ("All versions", "800"), ("90d", "1,500"), ("v1", "1,200")):
        page.get_by_role("link", name=link, exact=True).click()
        assert page.inner_text("#rows") == rows
    assert "version 1" in page.inner_text("#curve")
    page.get_by_role("link", name="24h").click()
    assert "No labelled predictions of version 1 in the last 24 hours" in page.inner_text("#reliability")


def test_a_past_week_can_be_chosen(visit, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name)
    for rows, first in ((300, 6), (400, 13), (500, 20)):
        observe(sqlite_client, name, over_days(binary_rows(rows, seed=rows), first, first - 5))
    page = visit(sqlite_server, f"?name={name}&window=7d")
    for link, rows in (("Earlier", "400"), ("Earlier", "500"), ("Later", "400"), ("7d", "300")):
        page.get_by_role("link", name=link, exact=True).click()
        assert page.inner_text("#rows") == rows
    page.click(".times summary")
    page.fill(".times [name=from]", iso(ago(21 * DAY))[:16])
    page.fill(".times [name=to]", iso(ago(7 * DAY))[:16])
    page.get_by_role("button", name="Show").click()
    assert page.inner_text("#rows") == "900"
    assert visit(sqlite_server, f"?name={name}&from={ago(14 * DAY)}").inner_text("#rows") == "700"
    assert visit(sqlite_server, f"?name={name}&to={iso(ago(14 * DAY))[:10]}&window=90d").inner_text("#rows") == "500"


def test_an_alarm_is_shown_from_its_beginning_to_its_end(visit, run_hint, server, name):
    client = server.client
    fit(client, name, binary_rows(3000, odds=3), model="old")
    observe(client, name, over_days(binary_rows(1000, odds=3, seed=2), 5))
    fit(client, name, binary_rows(3000, odds=3), model=f"-{HOSTILE}", promote="model")
    observe(client, name, over_days(binary_rows(3000, odds=9, seed=1), 5), model=f"-{HOSTILE}")
    page = visit(server, f"?name={name}")
    [status] = ok(client.get("/status", params={"name": name}))
    assert page.inner_text("#status .state") == "Miscalibrated"
    assert status["reason"] in page.text_content("#status")
    assert status["alarm_since"][11:16] in page.inner_text("#alarms a")
    assert ["Miscalibrated" in model for model in texts(page, "#models .entry")] == [False, True]
    assert page.locator(".change").count() == 3  # the map still beats the raw scores
    assert page.locator(".ok, .better").count() == 0
    listing = visit(server, f"?search={name}&show=drifted")
    assert "The alarm has been on since" in listing.inner_text(".summary")

    run_hint(page.locator("#status .command"))
    page.reload()
    assert page.inner_text("#status .state") == "OK"
    assert page.locator("#events .alarm_on").count() == page.locator("#events .alarm_off").count() == 1
    assert "version 3 mends those rows" in page.inner_text("#alarms")
    assert page.locator("#trend-ece rect.alarm").count() == 1
    listing.reload()
    assert texts(listing, ".summary .badge") == ["OK", "Drifted, and mended"]
    assert listing.locator(".strip rect").count() == 1


def test_a_rollback_shows_who_did_it_and_how_to_end_the_hold(visit, run_hint, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name, binary_rows(3000))
    observe(sqlite_client, name, over_days(binary_rows(3000, seed=1), 5))
    fit(sqlite_client, name)
    ok(sqlite_client.post(f"/calibrators/{name}/rollback", json={"reason": HOSTILE}))
    page = visit(sqlite_server, f"?name={name}")
    assert "Held by a rollback" in page.inner_text("#status")
    assert "by admin" in page.inner_text("#events .rollback")
    assert page.text_content("#events .rollback q") == HOSTILE
    assert [text.split()[0] for text in texts(page, "#versions td:nth-child(2) div")] == ["From", "Since", "From"]
    assert "No alarm is on record" in page.inner_text("#alarms")
    run_hint(page.locator("#status .command"))
    assert not ok(sqlite_client.get(f"/calibrators/{name}"))["held"]


def test_two_curves_share_fixed_axes_and_what_flips_is_as_compare_says(visit, server, name):
    client, costs = server.client, {"costs": {"false_positive": 1, "false_negative": 3}}
    fit(client, name, binary_rows(3000), decision=costs)
    observe(client, name, over_days(binary_rows(2000, seed=1), 5))
    fit(client, name, binary_rows(3000, odds=0.3), decision=costs, promote="never")
    page = visit(server, f"?name={name}")
    axes = texts(page, "#curve .plot text")
    assert page.locator("#curve path.other").count() == 0
    page.get_by_role("link", name="v2", exact=True).click()
    assert texts(page, "#curve .legend li")[:2] == ["Version 2", "Version 1"]
    assert page.get_attribute("#curve path.other", "d") != page.get_attribute("#curve path.served", "d")
    assert texts(page, "#curve .plot text") == axes
    compared = ok(client.post(f"/calibrators/{name}/compare", json={"versions": [1, 2]}))
    assert page.inner_text("#flips strong") == f"{compared['flipped_rows']:,} of 2,000"
    page.fill("#curve [name=version][type=number]", "1")
    page.fill("#curve [name=against]", "2")
    page.get_by_role("button", name="Compare").click()
    assert "selects {:,} rows where that selects {:,}".format(*compared["selected_rows"]) in texts(page, "#flips")[0]


@pytest.mark.parametrize(
    ("rows_of", "decision", "words", "figure", "title"),
    [
        (binary_rows, {"precision": 0.8}, "precision of 80% or more, with 90% confidence", "precision", "Precision"),
        (binary_rows, {"top_share": 0.05}, "the top 5% of rows", "selected", "Selected"),
        (multiclass_rows, {"error_rate": 0.1}, "an error rate of 10% or less", "error_rate", "Error rate"),
        (multiclass_rows, {"coverage": 0.9, "per_class": True}, "in each class", "set_coverage", "Sets' coverage"),
    ],
)
def test_a_decision_is_shown_as_promised_expected_and_observed(
    visit, sqlite_server, sqlite_client, name, rows_of, decision, words, figure, title
):
    promised = fit(sqlite_client, name, rows_of(), decision=decision, method="identity")["decision"]["expected"]
    observe(sqlite_client, name, over_days(rows_of(2000, seed=1), 10))
    report, page = stored_report(sqlite_client, name), visit(sqlite_server, f"?name={name}")
    assert words in texts(page, "#decision")[0]
    values = page.locator("#decision tr", has_text=title).locator("td").all_inner_texts()[1:]
    short = figure.removeprefix("set_")
    assert [float(value.partition("%")[0]) / 100 for value in values] == pytest.approx(
        [promised[short], report["expected"][short], report[figure]], rel=0.005
    )
    assert "Target" in page.inner_text(f"#trend-{figure} .legend")


def test_routine_refits_are_folded_and_can_be_listed(visit, server, name):
    fit(server.client, name)
    for _ in range(3):
        assert refit(server.client, name)["outcome"] == "skipped"
    page = visit(server, f"?name={name}")
    assert texts(page, "#events summary") == ["3 refits changed nothing"]
    assert page.locator("#events li").count() == 2
    page.get_by_role("link", name="List them").click()
    assert page.locator("#events li.refit").count() == 3


def test_rare_events_are_spread_over_the_diagram(visit, sqlite_server, sqlite_client, name):
    random = np.random.default_rng(0)
    logits = random.normal(-6.5, 1.2, 30_000)
    rows = {"scores": expit(logits + 1).tolist(), "labels": (random.random(30_000) < expit(logits)).tolist()}
    fit(sqlite_client, name, rows)
    observe(sqlite_client, name, over_days(rows, 10))
    across = centres(visit(sqlite_server, f"?name={name}"), "#reliability .served circle")[:, 0]
    assert np.ptp(across) > 0.5
    assert np.diff(across).min() > 0.02


def test_the_fits_own_rows_show_no_gain(visit, sqlite_server, sqlite_client, name):
    rows = binary_rows(odds=2)
    fit(sqlite_client, name, rows, method="isotonic")
    observe(sqlite_client, name, rows)
    page = visit(sqlite_server, f"?name={name}")
    assert stored_report(sqlite_client, name)["warnings"][0]["detail"] in page.inner_text("main")
    assert page.locator(".change").count() == 0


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


def test_users_text_stays_text_and_the_worst_groups_come_first(visit, sqlite_server, sqlite_client, name):
    name = name.ljust(128, "w")
    fair, unfair = binary_rows(3000), binary_rows(600, odds=5, seed=1)
    rows = {key: fair[key] + unfair[key] for key in fair}
    rows["groups"] = {"<b>": [f"{'w' * 120}{row % 60}" for row in range(3000)] + [HOSTILE] * 600}
    fit(sqlite_client, name, fair, model=HOSTILE)
    observe(sqlite_client, name, rows)
    page = visit(sqlite_server, f"?name={name}", java_script_enabled=True)
    assert page.locator("script, img, b").count() == 0
    assert page.title() == f"{name} · calibrd"
    assert page.text_content("#versions .model") == HOSTILE
    first = page.locator("#groups tbody tr").first
    assert (first.locator("bdi").text_content(), first.locator(".badge").inner_text()) == (f"<b>={HOSTILE}", "Flagged")
    errors = texts(page, "#groups td:nth-child(3)")
    while (onwards := page.locator("#groups a[rel=next]")).count():
        onwards.click()
        errors += texts(page, "#groups td:nth-child(3)")
    groups = stored_report(sqlite_client, name)["groups"]
    worst_first = sorted(((group["flagged"], group["ece"]) for group in groups), reverse=True)
    assert list(map(float, errors)) == pytest.approx([ece for _, ece in worst_first], rel=0.005)
    assert len(errors) == 61

    page = visit(sqlite_server, java_script_enabled=True)
    page.get_by_role("searchbox").fill(HOSTILE)
    page.get_by_role("button", name="Find").click()
    assert page.text_content(".cards bdi") == page.get_by_role("searchbox").input_value() == HOSTILE
    assert page.locator("script, img").count() == 0


def test_each_stage_before_the_first_label_gives_the_next_command(visit, run_hint, sqlite_server, sqlite_client, name):
    rows, new = binary_rows(odds=2), binary_rows(50, seed=1)
    fit(sqlite_client, name, rows, promote="never")
    local, page = calibrd.fit(rows["scores"], rows["labels"]), visit(sqlite_server, f"?name={name}")
    assert "No version is live" in page.inner_text("#status")
    assert float(page.inner_text("#brier")) == pytest.approx(local.validation.after.brier, rel=0.005)
    assert page.inner_text("#reliability h2") == "Held-out reliability"
    for style, bins in (("served", local.reliability.after), ("raw", local.reliability.before)):
        assert centres(page, f"#reliability .{style} circle") == pytest.approx(points_of(bins), abs=0.005)
    run_hint(page.locator("#status .command"))
    page.reload()
    file = as_csv(score=new["scores"], label=new["labels"])
    run_hint(page.locator("#reliability .command"), {"new-scores.csv": file})
    page.reload()
    assert page.inner_text("#rows") == "50"

    fit(sqlite_client, name)
    calibrate(sqlite_client, name, [0.2, 0.7], ids=["a", "b"])
    page = visit(sqlite_server, f"?name={name}&version=2")
    assert "Waiting for the labels of 2 predictions" in page.inner_text("#reliability")
    run_hint(page.locator("#reliability .command"), {"labels.csv": as_csv(id="ab", label=[0, 1])})
    page.reload()
    assert page.inner_text("#rows") == "2"


def test_settings_and_schedule_are_in_words(visit, run_hint, sqlite_server, sqlite_client, name):
    fit(sqlite_client, name)
    ok(sqlite_client.patch(f"/calibrators/{name}", json={"label_delay": "PT36H", "retention": "P400D"}))
    page = visit(sqlite_server, f"?name={name}")
    assert {"1 day and 12 hours", "400 days"} < set(texts(page, "#settings dd"))
    run_hint(page.locator("#schedule .command"))
    page.reload()
    assert "Refits run at 00:00, every day (UTC)." in page.inner_text("#schedule")
    weekly = {"cron": "30 4 * * 1", "timezone": "Asia/Tokyo", "window": "P14D"}
    ok(sqlite_client.put(f"/calibrators/{name}/schedule", json=weekly))
    page.reload()
    assert "at 04:30, only on Monday (Asia/Tokyo). They look back 14 days." in page.inner_text("#schedule")
    assert ", 19:30 UTC" in page.inner_text("#schedule")
    assert not re.search(r"\* \*|\bPT?\d", page.inner_text("main"))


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
    for selector in ("h1", ".note", "#versions a", "#versions .badge"):
        assert abs(np.log(luminance(selector, "color") / background)) > np.log(4.5)  # WCAG's least contrast


@pytest.mark.parametrize(
    ("address", "status", "words"),
    [
        ("?name=absent", 404, "no calibrator named 'absent'"),
        ("?name=my%20model%00", 404, "no calibrator named 'my model"),
        ("calibrator", 404, "no such route"),
        ("?nmae=churn", 422, "nmae"),
        ("?name=churn&window=2w", 422, "'7d'"),
    ],
)
def test_a_mistyped_address_gets_a_page(visit, sqlite_server, address, status, words):
    page = visit(sqlite_server, address, status=status)
    assert words in page.inner_text("body")
    page.get_by_role("link", name="all calibrators").click()
    assert page.title() == "Calibrators · calibrd"
