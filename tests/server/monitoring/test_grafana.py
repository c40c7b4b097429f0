"""No Grafana runs here. Each shipped query is sent as the Infinity plugin would send it, with a read-only key."""

import re
from datetime import datetime
from functools import partial
from string import Template

import numpy as np
import orjson
import pytest
import yaml

from tests.harness.api import DAY, ago, binary_rows, fit, multiclass_rows, observe, ok
from tests.harness.server import ROOT, Server

ADMIN_KEY, READ_KEY = "admin-key-for-this-test-only-0001", "read-key-for-this-test-only-00002"
FILLED = {
    "binary": (partial(binary_rows, 1200, odds=3), {"top_share": 0.2}),
    "multiclass": (partial(multiclass_rows, 1200), {"error_rate": 0.2}),
    "sets": (partial(multiclass_rows, 1200), {"coverage": 0.9}),
}
JSON_TYPES = {"number": (int, float), "string": (str,), "boolean": (bool,), "timestamp": (str,)}


def provisioned(kind):
    return yaml.safe_load((ROOT / "grafana/provisioning" / kind / "calibrd.yaml").read_text())


[SOURCE] = provisioned("datasources")["datasources"]
ALL_RULES = [rule for group in provisioned("alerting")["groups"] for rule in group["rules"]]
*RULES, OUTAGE_RULE = ALL_RULES
DASHBOARD = orjson.loads((ROOT / "grafana/dashboards/calibrd.json").read_bytes())
[PICKER] = DASHBOARD["templating"]["list"]
PANELS = DASHBOARD["panels"]
DASHBOARD_QUERIES = [
    PICKER["query"]["infinityQuery"],
    *(annotation["target"] for annotation in DASHBOARD["annotations"]["list"]),
    *(target for panel in PANELS for target in panel["targets"]),
]
QUERIES = DASHBOARD_QUERIES + [rule["data"][0]["model"] for rule in ALL_RULES]


@pytest.fixture(scope="module")
def service(new_database):
    """The reader's client, and what the queries that name no calibrator gave while there was none."""
    with (
        Server(new_database(), "--no-jobs", api_keys=f"admin/alice:{ADMIN_KEY},read:{READ_KEY}") as server,
        server.new_client(headers={"Authorization": f"Bearer {ADMIN_KEY}"}) as admin,
    ):
        token = Template(SOURCE["secureJsonData"]["bearerToken"]).substitute(CALIBRD_READ_KEY=READ_KEY)
        server.client.headers["Authorization"] = f"Bearer {token}"
        at_first = [replay(server.client, query) for query in QUERIES if "${calibrator}" not in str(query)]
        columns = {"timestamps": np.linspace(ago(20 * DAY), ago(0), 1200).astype(int).tolist()}
        columns["groups"] = {"country": ["DE", "FR"] * 600}
        for name, (rows, decision) in FILLED.items():
            for method in ("identity", "temperature"):
                fit(admin, name, rows(seed=1), method=method, decision=decision, model="first")
            ok(admin.post(f"/calibrators/{name}/rollback", json={"reason": "A drill."}))
            observe(admin, name, rows(seed=2) | columns)
            ok(admin.get("/status", params={"name": name}))
        fit(admin, "empty", method="identity")
        yield server.client, at_first


def replay(client, query, calibrator=None, newest=0):
    """The table that Grafana would get, with each column's type checked."""
    variables = {"__timeFrom": ago(newest + 30 * DAY), "__timeTo": ago(newest), "calibrator": calibrator}
    parameters = [
        (p["key"], Template(p["value"]).substitute(variables)) for p in query["url_options"].get("params", [])
    ]
    response = client.request(
        query["url_options"]["method"], Template(query["url"]).substitute(variables), params=parameters
    )
    assert response.status_code == 200, response.text
    body = orjson.loads(response.content)  # strict: it refuses NaN
    root = body[query["root_selector"]] if query["root_selector"] else body
    rows = root if isinstance(root, list) else [root]
    table = {column["text"]: [row[column["selector"]] for row in rows] for column in query["columns"]}
    for column in query["columns"]:
        values = [value for value in table[column["text"]] if value is not None]
        assert all(type(value) in JSON_TYPES[column["type"]] for value in values), column
        if column["text"] == "time":
            assert sorted(values, key=datetime.fromisoformat) == values
    return table


def named_fields(node):
    """Every field that a panel's options, overrides or transformations refer to."""
    if isinstance(node, dict):
        if node.get("id") == "byName":
            yield node["options"]
        if node.get("id") == "custom.fillBelowTo":
            yield node["value"]
        yield from node.get("indexByName", ())
        yield from (node[key] for key in ("xField", "displayName") if key in node)
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from named_fields(child)


def test_every_column_has_values_for_some_calibrator_once_rows_are_stored(service):
    for query in QUERIES:
        tables = [replay(service[0], query, calibrator) for calibrator in FILLED]
        for text in tables[0]:
            assert any(value is not None for table in tables for value in table[text]), (query["url"], text)


def test_events_show_who_did_what_and_why(service):
    [panel] = [panel for panel in PANELS if panel["title"] == "Events"]
    table = replay(service[0], panel["targets"][0], "binary")
    assert ("rollback", "alice", "A drill.") in zip(table["type"], table["actor"], table["reason"], strict=True)
    assert "alarm_on" in table["type"]


@pytest.mark.parametrize(("calibrator", "newest"), [("empty", 0), ("binary", 100 * DAY)])
def test_every_query_answers_when_there_are_no_rows(service, calibrator, newest):
    for query in QUERIES:
        table = replay(service[0], query, calibrator, newest)
        if query["root_selector"] or query["format"] == "timeseries":
            assert not any(table.values())


def test_a_new_service_answers_its_health_check_and_gives_empty_tables(service):
    client, at_first = service
    ok(client.get(SOURCE["jsonData"]["customHealthCheckUrl"]))
    assert len(at_first) > len(RULES)
    assert not any(values for table in at_first for values in table.values())


def test_the_reliability_diagram_ascends(service):
    [trend] = [panel for panel in PANELS if panel["type"] == "trend"]
    positions = replay(service[0], trend["targets"][0], "binary")[trend["options"]["xField"]]
    assert (np.diff(positions) > 0).all()


def test_each_rule_gives_one_number_per_calibrator_and_the_miscalibrated_one_fires(service):
    firing = set()
    for rule in RULES:
        query, threshold = rule["data"]
        assert (query["datasourceUid"], threshold["refId"]) == (SOURCE["uid"], rule["condition"])
        assert threshold["model"]["expression"] == query["refId"]
        assert [column["type"] for column in query["model"]["columns"]] == ["string", "number"]
        table = replay(service[0], query["model"])
        assert re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"]) == list(table)[:1]
        names, flags = table.values()
        assert names == ["binary", "empty", "multiclass", "sets"]
        [limit] = threshold["model"]["conditions"][0]["evaluator"]["params"]
        firing |= {(rule["uid"], name) for name, flag in zip(names, flags, strict=True) if flag > limit}
    assert firing == {("calibrd-miscalibrated", "binary")}


def test_an_outage_fires_its_own_rule_and_no_other(service):
    assert {rule["execErrState"] for rule in RULES} == {"KeepLast"}
    assert (OUTAGE_RULE["execErrState"], OUTAGE_RULE["noDataState"]) == ("Alerting", "OK")
    query, threshold = OUTAGE_RULE["data"]
    [limit] = threshold["model"]["conditions"][0]["evaluator"]["params"]
    [highest_flag] = replay(service[0], query["model"])["alarm"]
    assert highest_flag == 1 <= limit


def test_queries_use_the_shipped_source_and_a_parser_that_alerts_accept():
    assert SOURCE["url"] in SOURCE["jsonData"]["allowedHosts"]
    for holder in (*DASHBOARD_QUERIES, *PANELS, PICKER, *DASHBOARD["annotations"]["list"]):
        assert holder["datasource"] == {"type": SOURCE["type"], "uid": SOURCE["uid"]}
    assert {(query["type"], query["source"], query["parser"]) for query in QUERIES} == {("json", "url", "backend")}


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_a_panel_names_only_fields_that_its_query_gives(panel):
    [query] = panel["targets"]
    assert set(named_fields(panel)) <= {column["text"] for column in query["columns"]}
    if panel["type"] == "xychart":  # Grafana would otherwise take it for the old format, or drop a series silently
        assert tuple(map(int, panel["pluginVersion"].split("."))) >= (11, 1)
        assert all(series.keys() == {"frame", "x", "y"} for series in panel["options"]["series"])
