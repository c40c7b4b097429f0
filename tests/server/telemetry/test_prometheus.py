import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.harness.api import binary_rows, calibrate, fit, label, observe, refit
from tests.harness.programs import find_program
from tests.harness.server import Server
from tests.harness.waiting import wait_for


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_requests_rows_fits_and_status_are_counted(client, name):
    before = scrape(client)
    fit(client, name, method="identity")
    calibrate(client, name, [0.1, 0.2])
    calibrate(client, name, [0.3], ids=["a"])
    label(client, name, ["a"], [1])
    client.post("/calibrate", content="{")
    observe(client, name, binary_rows(5000, odds=3))
    after = scrape(client)
    growth = {key: value - before.get(key, 0) for key, value in after.items()}
    assert growth["calibrd_rows_served_total",] == 3
    assert growth["calibrd_fits_total",] == 1
    assert growth["calibrd_requests_total", "POST", "/calibrate", "422"] == 1
    assert growth["calibrd_requests_total", "POST", "/calibrators/{name}/fit", "201"] == 1
    assert growth["calibrd_request_duration_seconds_count", "POST", "/calibrate"] == 3
    assert growth["calibrd_requests_total", "POST", "/calibrators/{name}/labels", "200"] == 1
    assert after["calibrd_live_version", name] == after["calibrd_alarm", name] == 1
    assert after["calibrd_state", name, "miscalibrated"] == 1


def test_a_requests_text_never_becomes_a_label(client):
    client.request("PURGE", '/made-up"}\\n')
    client.get("/calibrators/made-up")
    text = client.get("/metrics").text
    assert 'route="other"' in text
    assert "made-up" not in text
    assert "PURGE" not in text


def test_promtool_accepts_the_scrape(client, name):
    fit(client, name)
    refit(client, name)
    check = [find_program("promtool"), "check", "metrics"]
    result = subprocess.run(check, input=client.get("/metrics").text, capture_output=True, text=True)
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_counts_add_up_over_a_servers_processes(running, sqlite_url):
    server = running(Server(sqlite_url, "--no-jobs", "--workers", "2"))
    fit(server.client, "a", method="identity")
    wait_for(lambda: server.log.count("Application startup complete") == 2)
    workers = server.descendants("multiprocessing.spawn")
    for stopped in workers:  # so that the other takes the connection
        stopped.suspend()
        with server.new_client() as client:
            calibrate(client, "a", [0.1, 0.2, 0.3])
            counts = scrape(client)
        stopped.resume()
    assert len(workers) == 2
    assert counts["calibrd_rows_served_total",] == 6
    assert counts["calibrd_requests_total", "POST", "/calibrate", "200"] == 2
    assert counts["calibrd_request_duration_seconds_count", "POST", "/calibrate"] == 2
