"""The commands and the table formats, over HTTP against a real service."""

import csv
import gzip
import io
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.csv
import pytest

from calibrd.cli.main import main
from calibrd.formats.media import ARROW, CSV, FILE_FORMATS
from tests.batch_bodies import WRITERS, as_arrow
from tests.harness.api import DAY, ago, binary_rows, calibrate, fit, label, multiclass_rows, observe, ok, problem
from tests.harness.server import ROOT, Server
from tests.harness.waiting import free_port

EXAMPLE = ROOT / "examples" / "scores.csv"


@pytest.fixture
def calibrd(sqlite_server, capsys, monkeypatch):
    monkeypatch.setenv("CALIBRD_URL", sqlite_server.url)

    def run(*arguments, code=0):
        returned = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert returned == code, printed.err
        return printed.err if code else printed.out

    return run


def saved(folder, text, name="rows.csv"):
    (path := folder / name).write_bytes(text.encode() if isinstance(text, str) else text)
    return path


def test_the_example_is_fitted_and_evaluated(calibrd, name):
    assert "version 1 (live)" in calibrd("fit", name, EXAMPLE)
    report = json.loads(calibrd("evaluate", EXAMPLE, "--name", name, "--json"))
    assert report["log_loss"] < 0.8 * report["raw"]["log_loss"]
    printed = calibrd("evaluate", EXAMPLE, "--group-column", "region")
    assert all(words in printed for words in (f"{report['raw']['brier']:.4f}", "Reliability diagram", "region=west"))


def test_logging_a_file_without_ids_is_refused(calibrd, name, tmp_path):
    calibrd("fit", name, EXAMPLE)
    assert "--id-column" in calibrd("calibrate", name, saved(tmp_path, "customer,score\n7,0.2"), "--log", code=1)


def test_a_file_with_neither_scores_nor_ids_is_told_both_ways_on(calibrd, name, tmp_path):
    calibrd("fit", name, EXAMPLE)
    message = calibrd("observe", name, saved(tmp_path, "customer,label\n7,1"), code=1)
    assert "--score-column" in message
    assert "--id-column" in message


def test_every_kind_of_file_gives_the_same_map(calibrd, name, tmp_path):
    table = pyarrow.csv.read_csv(EXAMPLE)
    files = {f"a.{kind}": WRITERS[FILE_FORMATS[kind]](table) for kind in ("csv", "jsonl", "parquet", "arrow")}
    files["a.json"] = json.dumps({"scores": table["score"].to_pylist(), "labels": table["label"].to_pylist()})
    files["A.JSONL.gz"] = gzip.compress(files["a.jsonl"])
    options = ("--method", "histogram", "--option", "bins=7", "--json")
    fits = [json.loads(calibrd("fit", name, saved(tmp_path, body, file), *options)) for file, body in files.items()]
    assert len({version["checksum"] for version in fits}) == 1
    assert fits[0]["options"]["bins"] == 7


def test_calibrate_keeps_ids_and_disarms_formulas(calibrd, sqlite_client, name, tmp_path):
    fit(sqlite_client, name)
    ids = ["007", "9007199254740993", "-Nx_3", ' a,"b"\n', "=1+1", "-2+cmd|x"]
    path = saved(tmp_path, WRITERS[CSV]({"id": ids, "score": [0.3] * 6}))
    expected = calibrate(sqlite_client, name, [0.3])["probabilities"] * 6
    printed = calibrd("calibrate", name, path)
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert [row["id"] for row in rows] == [*ids[:4], "'=1+1", "'-2+cmd|x"]
    assert [float(row["probability"]) for row in rows] == expected
    calibrd("calibrate", name, path, "-o", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == printed
    assert json.loads(calibrd("calibrate", name, path, "--json"))["ids"] == ids
    assert "input file" in calibrd("calibrate", name, path, "-o", path, code=2)


@pytest.mark.parametrize("rows", [2, 20_000])
def test_multiclass_answers_agree_in_every_format(sqlite_client, name, rows):
    fit(sqlite_client, name, multiclass_rows(), method="temperature", classes=["a", "b", "c"])
    table = {"score": multiclass_rows(rows)["scores"], "id": list(map(str, range(rows)))}

    def answer(accept):
        headers = {"content-type": ARROW, "accept": accept}
        return sqlite_client.post("/calibrate", params={"name": name}, content=as_arrow(table), headers=headers)

    plain = ok(answer("text/csv;q=0.5, application/json"))
    expected = {"id": table["id"], "probability": plain["probabilities"]}
    expected |= {key: plain[key] for key in ("predicted", "confidence")}
    assert pa.ipc.open_stream(answer(ARROW).content).read_all().to_pydict() == expected
    text = pyarrow.csv.read_csv(io.BytesIO(answer(CSV).content)).to_pydict()
    assert text["probability_b"] == [row[1] for row in plain["probabilities"]]
    assert text["predicted"] == plain["predicted"]


def test_observe_takes_scores_or_late_labels_and_is_safe_to_repeat(calibrd, sqlite_client, name, tmp_path):
    fit(sqlite_client, name)
    assert calibrd("observe", name, EXAMPLE) == calibrd("observe", name, EXAMPLE)
    assert ok(sqlite_client.get("/evaluate", params={"name": name}))["rows"] == 1000
    calibrd("calibrate", name, saved(tmp_path, "id,score\n007,0.2\nb,0.9"), "--log")
    late = saved(tmp_path, "id,label\n007,1\nb,\nc,0")
    assert "1 matched, 0 repeated, 0 corrected, 1 waiting, 0 erased, 1 skipped" in calibrd("observe", name, late)
    assert json.loads(calibrd("observe", name, late, "--json"))["matched"] == 0
    assert "--score-column" in calibrd("observe", name, saved(tmp_path, "p,label\n0.1,1"), code=1)


def test_failures_are_plain_and_have_their_exit_codes(calibrd, sqlite_client, name, tmp_path):
    assert "Line 3" in calibrd("fit", name, saved(tmp_path, "score,label\n.1,0\nx,1"), code=1)
    assert "No such file" in calibrd("fit", name, tmp_path / "none.csv", code=2)
    assert "calibrd serve" in calibrd("fit", name, EXAMPLE, "--url", f"http://127.0.0.1:{free_port()}", code=3)
    problem(sqlite_client.get(f"/calibrators/{name}"), 404)


def test_the_key_comes_from_the_environment(calibrd, running, sqlite_url, monkeypatch):
    key = "0123456789abcdef" * 2
    server = running(Server(sqlite_url, "--no-jobs", api_keys=f"read:{key}"))
    assert "CALIBRD_KEY" in calibrd("status", "--url", server.url, code=4)
    monkeypatch.setenv("CALIBRD_KEY", key)
    assert "No calibrator" in calibrd("status", "--url", server.url)


def test_users_text_cannot_drive_the_terminal(calibrd, tmp_path):
    path = saved(tmp_path, "score,label,g\n.1,0,\x1b[2Jx\n.9,1,y")
    assert "g=\\x1b[2Jx" in calibrd("evaluate", path, "--group-column", "g")


def test_sending_a_file_imports_no_numerics(sqlite_server, name):
    fitting = f"from calibrd.cli.main import main; main(['fit', '{name}', '{EXAMPLE}', '--url', '{sqlite_server.url}'])"
    code = f"import sys; {fitting}; print({{'numpy', 'pyarrow', 'fastapi', 'httpx', 'orjson'}} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "version 1 (live)" in printed
    assert printed.endswith("set()\n")


def test_evaluating_a_file_needs_no_service(calibrd, sqlite_client, tmp_path):
    nowhere = ("--url", f"http://127.0.0.1:{free_port()}")
    served = ok(sqlite_client.post("/evaluate", content=EXAMPLE.read_bytes(), headers={"content-type": CSV}))
    assert json.loads(calibrd("evaluate", EXAMPLE, "--json", *nowhere)) == served
    assert "from 'score'" in calibrd("evaluate", EXAMPLE, *nowhere)
    assert "Expected" in calibrd("evaluate", saved(tmp_path, "probability\n0.2\n0.7"), *nowhere)
    assert "--score-type" in calibrd("evaluate", saved(tmp_path, "score,label\n-2,0\n3,1"), code=1)


def test_labels_that_all_wait_are_said_to(calibrd, capsys, name, tmp_path):
    calibrd("fit", name, EXAMPLE)
    assert main(["observe", name, str(saved(tmp_path, "id,label\na,1\nb,0"))]) == 0
    assert "No label was joined" in capsys.readouterr().err


def test_late_labels_can_come_through_a_pipe(calibrd, sqlite_server, name):
    calibrd("fit", name, EXAMPLE)
    command = [sys.executable, "-m", "calibrd", "observe", name, "-", "--url", sqlite_server.url]
    assert "1 waiting" in subprocess.run(command, input="id,label\na,1", capture_output=True, text=True).stdout


def test_a_calibrator_is_run_from_the_command_line(calibrd, running, sqlite_url, monkeypatch, tmp_path):
    monkeypatch.setenv("CALIBRD_URL", running(Server(sqlite_url)).url)
    assert "or more is selected" in calibrd("fit", "churn", EXAMPLE, "--decision", "recall=0.8,confidence=0.95")
    calibrd("observe", "churn", EXAMPLE)
    assert "Refit stored version 2" in calibrd("refit", "churn", "--wait", "--method", "platt", "--promote", "never")
    assert "decisions flip" in calibrd("compare", "churn", 1, 2, EXAMPLE)
    assert "Version 2 of churn is live" in calibrd("promote", "churn", 2, "--reason", "smoother")
    assert "not live" in calibrd("rollback", "churn", "--from-version", 1, code=1)
    assert "Version 1 of churn is live. Refits do not" in calibrd("rollback", "churn")
    assert [line.split()[:2] for line in calibrd("versions", "churn").splitlines()][1] == ["1", "yes"]
    assert "smoother" in calibrd("events", "churn", "--type", "promotion")
    assert json.loads(calibrd("status", "churn", "--json"))[0]["state"] in calibrd("status")

    assert "P90D" in calibrd("settings", "churn", "--retention", "P90D", "--alarm-tolerance", 0.2)
    changed = json.loads(calibrd("settings", "churn", "--retention", "none", "--json"))
    assert (changed["retention"], changed["alarm_tolerance"]) == (None, 0.2)
    assert calibrd("schedule", "churn", "30 4 * * *", "--timezone", "Asia/Tokyo") == calibrd("schedule", "churn")
    assert "CRON" in calibrd("schedule", "churn", "--timezone", "UTC", code=2)
    calibrd("schedule", "churn", "--off")
    calibrd("schedule", "churn", code=1)

    assert "Prevalence: 0.0500" in calibrd("adjust", "churn", "--prevalence", 0.05, "--promote", "never")
    calibrd("rows", "churn", "-o", tmp_path / "rows.csv")
    assert calibrd("rows", "churn") == (tmp_path / "rows.csv").read_text()
    assert pyarrow.csv.read_csv(tmp_path / "rows.csv").num_rows == 1000
    assert '"p"' in calibrd("export", "churn", "--format", "sql", "--column", "p")
    calibrd("export", "churn", "-o", tmp_path / "churn.json")
    assert "Imported copy version 1 (live)" in calibrd("import", "copy", tmp_path / "churn.json")
    assert calibrd("calibrate", "copy", EXAMPLE) == calibrd("calibrate", "churn", EXAMPLE)


def test_a_failed_download_leaves_the_earlier_file(calibrd, name, tmp_path):
    earlier = saved(tmp_path, "kept", "out.csv")
    calibrd("calibrate", name, EXAMPLE, "-o", earlier, code=1)
    assert earlier.read_text() == "kept"


@pytest.mark.parametrize("file", ["rows.parquet", "rows.csv"])
def test_saved_rows_feed_a_backtest(calibrd, sqlite_client, name, tmp_path, file):
    """With and without ids, and with labels that are missing or excluded."""
    fit(sqlite_client, name)
    times = [ago(10 * DAY) + row * DAY // 200 for row in range(2000)]
    observe(sqlite_client, name, binary_rows(1000), timestamps=times[::2], groups={"side": ["a", "b"] * 500})
    logged, ids = binary_rows(1000, seed=1), [f"row-{row}" for row in range(1000)]
    calibrate(sqlite_client, name, logged["scores"], ids=ids, timestamps=times[1::2], weights=[2] * 1000)
    label(sqlite_client, name, ids[:990], [None, *logged["labels"][1:990]])
    calibrd("rows", name, "-o", tmp_path / file)
    calibrd("backtest", tmp_path / file, "--start", times[1200], "-o", tmp_path / "served.csv")
    assert pyarrow.csv.read_csv(tmp_path / "served.csv").num_rows == 800
