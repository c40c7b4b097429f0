"""One table gives a map's probabilities in JSON, SQL and ONNX, and to the readers in the manual."""

import json
import re
import sqlite3
import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import psycopg
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from calibrd.errors import BadData, Conflict
from calibrd.exports.export import export
from calibrd.exports.onnx_graph import to_onnx
from calibrd.exports.sql import MOST_BRANCHES, to_sql
from calibrd.exports.table import Table, tabulate
from calibrd.maps import shifted
from calibrd.methods.table import METHODS
from tests.exports.versions import binary, contents, multiclass, trying_scores
from tests.harness.programs import find_program

OF_THE_SCORE = [method.name for method in METHODS if method.kind == "binary" and not method.uses_groups]
EVERY_CASE = [
    (method, score_type)
    for method in OF_THE_SCORE
    for score_type in ("probability", "logit", "margin")
    if (method, score_type) != ("identity", "margin")
]
# Lines, steps between neighbouring floats, the whole range of floats, and a table too long for CASE alone.
SOME_CASES = [
    ("auto", "probability"),
    ("auto", "logit"),
    ("auto", "margin"),
    ("identity", "probability"),
    ("venn_abers", "probability"),
    ("spline", "probability"),
]


@cache
def table_of(method, score_type):
    calibrator = binary(method, score_type)
    return tabulate(calibrator.params, calibrator.signature)


def assert_serves(read, method, score_type, count=3000):
    scores = trying_scores(table_of(method, score_type), score_type, count)
    served = binary(method, score_type).apply(scores, {}).probabilities
    assert_allclose(
        read(scores), served, rtol=1e-6, atol=2e-18 if (method, score_type) == ("beta", "logit") else 1e-305
    )


@pytest.mark.parametrize(("method", "score_type"), EVERY_CASE)
def test_a_table_is_within_a_millionth_for_any_score(method, score_type):
    table = table_of(method, score_type)
    assert (table.scores[1:] > table.scores[:-1]).all()
    assert_serves(lambda scores: np.interp(scores, *table), method, score_type)


def test_maps_of_lines_and_steps_have_short_tables():
    assert_array_equal(table_of("auto", "probability").scores, binary("auto").params["knots"])
    assert table_of("identity", "probability").scores.tolist() == [0, 1]
    assert len(table_of("histogram", "logit").scores) == 2 * len(binary("histogram", "logit").params["edges"])


@pytest.mark.parametrize(("scale", "send"), [("percent", lambda p: 100 * p), ("log_probability", np.log)])
def test_a_table_takes_scores_as_they_are_sent(scale, send):
    calibrator, probabilities = binary("isotonic", scale=scale), np.geomspace(1e-30, 0.999, 500)
    table = tabulate(calibrator.params, calibrator.signature)
    assert_allclose(np.interp(send(probabilities), *table), calibrator.apply(probabilities, {}).probabilities, 1e-6)


def test_a_table_includes_a_change_of_prevalence():
    calibrator = binary("auto", "logit")
    adjusted, scores = calibrator.derive(shifted(calibrator.params, -2.0)), np.linspace(-20, 20, 999)
    table = tabulate(adjusted.params, adjusted.signature)
    assert_allclose(np.interp(scores, *table), adjusted.apply(scores, {}).probabilities, rtol=1e-6)


@pytest.mark.parametrize("export_format", ["sql", "onnx"])
def test_a_map_without_a_table_is_refused_with_the_reason(export_format):
    for calibrator, reason in ((multiclass("temperature"), "multiclass"), (binary("multicalibrate"), "groups")):
        with pytest.raises(Conflict, match=reason):
            export(contents(calibrator), export_format)
        assert "table" not in json.loads(export(contents(calibrator)))


@pytest.fixture(scope="module")
def run_sql(new_database):
    url = new_database()
    is_sqlite = url.startswith("sqlite")

    def run(expression, scores, column='"score"'):
        with closing(sqlite3.connect(":memory:") if is_sqlite else psycopg.connect(url)) as connection:
            cursor, mark = connection.cursor(), "?" if is_sqlite else "%s"
            cursor.execute(f"CREATE TEMPORARY TABLE scored (place INTEGER, {column} DOUBLE PRECISION)")
            cursor.executemany(f"INSERT INTO scored VALUES ({mark}, {mark})", list(enumerate(scores)))
            cursor.execute(f"SELECT {expression} FROM scored ORDER BY place")
            return [row[0] for row in cursor.fetchall()]

    return run


@pytest.mark.parametrize(("method", "score_type"), SOME_CASES)
def test_sql_gives_the_maps_probabilities(run_sql, method, score_type):
    table = table_of(method, score_type)
    assert (len(table.scores) > MOST_BRANCHES) == (method == "spline")
    assert_serves(lambda scores: run_sql(to_sql(table, "score"), scores.tolist()), method, score_type, 300)


def test_sql_quotes_its_column_and_passes_null_on(run_sql):
    table = Table(np.array([0.0, 1.0]), np.array([0.25, 0.75]))
    expression = to_sql(table, 'a"; DROP TABLE scored --')
    assert run_sql(expression, [0.5, None, -3.0], '"a""; DROP TABLE scored --"') == [0.5, None, 0.25]
    assert run_sql(to_sql(Table(np.array([0.0]), np.array([0.3])), "score"), [-1.0, 1.0]) == [0.3, 0.3]
    with pytest.raises(BadData, match="column"):
        to_sql(table, "a\x00b")


def test_sqlite_gives_no_probability_for_a_column_that_does_not_exist():
    with closing(sqlite3.connect(":memory:")) as connection:
        query = f"SELECT {to_sql(table_of('auto', 'logit'), 'score')} FROM (SELECT 0.5 AS other)"
        assert connection.execute(query).fetchall() == [(None,)]


@pytest.mark.parametrize(("method", "score_type"), [*SOME_CASES, ("platt", "logit")])
def test_onnx_gives_the_maps_probabilities(method, score_type):
    model = to_onnx(table_of(method, score_type))
    onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    assert_serves(lambda scores: session.run(["probabilities"], {"scores": scores})[0], method, score_type)
    assert np.isnan(session.run(None, {"scores": np.array([np.nan])})[0]).all()


@pytest.mark.parametrize(("method", "score_type"), [("auto", "margin"), ("venn_abers", "probability")])
def test_the_manuals_javascript_reads_an_export(method, score_type):
    manual = (Path(__file__).parents[2] / "docs/reference/exports.md").read_text()
    reader = re.search(r"```js\n(.*?)```", manual, re.DOTALL)[1]
    driver = """
        const [{table}, scores] = JSON.parse(require("fs").readFileSync(0, "utf8"));
        console.log(JSON.stringify(scores.map(score => calibrate(table, score))));
    """

    def read(scores):
        sent = json.dumps([json.loads(export(contents(binary(method, score_type)))), scores.tolist()])
        return json.loads(subprocess.check_output([find_program("node"), "-e", reader + driver], input=sent.encode()))

    assert_serves(read, method, score_type, 300)
