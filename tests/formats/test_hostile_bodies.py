"""Bodies that unpack to too much, and damaged ones. Only a `Problem` may come out."""

import gzip
import json
import os
import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from calibrd.data.forms import ObservationsForm
from calibrd.errors import Problem
from calibrd.formats.media import ARROW, CSV, JSON, JSON_LINES, PARQUET
from tests.batch_bodies import WRITERS, as_arrow, as_csv, as_json_lines, as_parquet, contents, refusal

LIMIT = 2**20
WATCHED_POOL = pa.proxy_memory_pool(pa.default_memory_pool())  # must outlive every buffer that it hands out
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))


def zeros(rows=2_000_000):
    return {"score": np.zeros(rows), "label": np.zeros(rows, np.int8)}


def repeated_ids():
    return zeros(4000) | {"id": pa.DictionaryArray.from_arrays(np.zeros(4000, np.int8), ["x" * 4000])}


def prefixed_ids():
    columns = zeros(4000) | {"id": ["x" * 4000] * 4000}
    return as_parquet(columns, use_dictionary=["score"], column_encoding={"id": "DELTA_BYTE_ARRAY"})


BOMBS = {
    "compressed buffers": (ARROW, lambda: as_arrow(zeros(), compression="zstd")),
    "compressed file": (ARROW, lambda: as_arrow(zeros(), new=pa.ipc.new_file, compression="lz4")),
    "arrow dictionary": (ARROW, lambda: as_arrow(repeated_ids())),
    "run lengths": (PARQUET, lambda: as_parquet(zeros())),
    "one long row": (PARQUET, lambda: as_parquet({"score": [np.zeros(2_000_000)], "label": [0]})),
    "one long cell": (PARQUET, lambda: as_parquet(zeros(1) | {"id": ["x" * 2**24]}, compression="zstd")),
    "parquet dictionary": (PARQUET, lambda: as_parquet(repeated_ids(), store_schema=False)),
    "shared prefixes": (PARQUET, prefixed_ids),
}


@pytest.mark.parametrize(("media_type", "build"), BOMBS.values(), ids=list(BOMBS))
def test_limits_hold_before_the_memory_is_spent(media_type, build):
    body = build()
    assert len(body) < LIMIT
    usual = pa.default_memory_pool()
    pa.set_memory_pool(WATCHED_POOL)
    try:
        problem = refusal(body, media_type, form=ObservationsForm, max_body_bytes=LIMIT)
    finally:
        pa.set_memory_pool(usual)
    assert problem.code == "body_too_large"
    assert WATCHED_POOL.max_memory() < 6 * LIMIT


def test_a_small_json_body_cannot_unpack_to_a_large_one():
    sparse = {"type": 0, "size": 10_000, "indices": [0], "values": [1]}
    assert refusal({"scores": [sparse] * 2, "labels": [0, 0]}).field == "scores"
    body = json.dumps({"score" + " " * spaces: 1 for spaces in range(500)}) + "\n{}" * 2000
    assert refusal(body, JSON_LINES).code == "row_too_large"


def test_one_wide_row_of_classes_claims_no_memory_for_the_empty_ones():
    rows = [[{"label": str(name), "score": 0.001} for name in range(1000)]] + [[]] * 20_000
    body = as_arrow({"score": rows, "label": np.zeros(len(rows), np.int8)})
    tracemalloc.start()
    problem = refusal(body, ARROW)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (problem.code, problem.row) == ("ragged_rows", 1)
    assert peak < 16 * LIMIT  # the whole matrix would take 160 MB


def test_the_limit_holds_for_gzip():
    assert refusal(gzip.compress(b" " * 2**23), encoding="gzip", max_body_bytes=LIMIT).code == "body_too_large"


@pytest.mark.parametrize("media_type", WRITERS)
def test_limits_on_values_and_groups(media_type):
    body = WRITERS[media_type](zeros(100) | {"user": np.arange(100)})
    assert refusal(body, media_type, max_score_values=99).code == "too_many_values"
    assert len(contents(body, media_type, max_score_values=100)["scores"]) == 100
    assert refusal(body, media_type, "group_column=user", max_groups=10).field == "groups.user"


TABLE = {
    "id": ["007", "b, c", "é"],
    "score": [0.125, 0.75, 1.0],
    "label": [0, 1, None],
    "weight": [1, 2, 3],
    "timestamp": ["2027-01-04T09:00:00Z", "25/01/2027 9:00 PM", "1799053200000"],
    "g": ["x", None, "y"],
}
TYPED = TABLE | {
    "id": pa.array(["007", "b" * 20, "é"], pa.string_view()),
    "score": [[0.5, 0.5]] * 3,
    "timestamp": pa.array([1_799_053_200_000] * 3, pa.timestamp("ms")),
    "g": pa.array(TABLE["g"]).dictionary_encode(),
}
PAIRS = {"score": [[{"label": "1", "score": 0.25}, {"label": "0", "score": 0.75}]] * 3}
BODY = {f"{name}s": TABLE[name] for name in ("id", "score", "label", "weight")} | {"groups": {"g": TABLE["g"]}}
SEEDS = {
    "json": (JSON, json.dumps(BODY | {"timestamps": ["2027-01-04", 2e12, 2 * 10**12], "model": "m"}).encode()),
    "json records": (JSON, json.dumps(pa.table(TABLE | PAIRS).to_pylist()).encode()),
    "json columns": (JSON, json.dumps({name: dict(enumerate(values)) for name, values in TABLE.items()}).encode()),
    "json split": (
        JSON,
        json.dumps({"columns": list(TABLE), "data": list(zip(*TABLE.values(), strict=True))}).encode(),
    ),
    "aligned": (CSV, b'  score label  g\n0 12.5%  "[1, 0]" "a  b"\n1  7%  "[0, 1]" c\n2  1%  "[0, 1]" c\n'),
    "printed pairs": (CSV, as_csv(TABLE | {"score": list(map(str, PAIRS["score"]))})),
    "arrow pairs": (ARROW, as_arrow(TABLE | PAIRS | {"weight": [[1.0]] * 3})),
    "parquet pairs": (PARQUET, as_parquet(TABLE | PAIRS, compression="none", store_schema=False)),
    "csv": (CSV, as_csv(TABLE)),
    "semicolons": (
        CSV,
        b"Title\n" + as_csv(TABLE).replace(b",", b"; ").replace(b".", b",").replace(b'"', b"").replace(b"b; ", b""),
    ),
    "json lines": (JSON_LINES, as_json_lines(TABLE)),
    "arrow": (ARROW, as_arrow(TABLE, 2)),
    "typed arrow": (ARROW, as_arrow(TYPED)),
    "compressed arrow": (ARROW, as_arrow(TYPED, compression="lz4")),
    "arrow file": (ARROW, as_arrow(TYPED, new=pa.ipc.new_file, compression="zstd")),
    "parquet": (PARQUET, as_parquet(TABLE, compression="none", store_schema=False)),
    "typed parquet": (PARQUET, as_parquet(TYPED, data_page_version="2.0")),
}
TOKENS = [
    b'"',
    b",",
    b"\n",
    b"\r",
    b"[",
    b"]",
    b"\0",
    b"\xff",
    b"NaN",
    b"null",
    b"\\ud800",
    b"9" * 30,
    b"-",
    b"[" * 2000,
]


def damaged(body, draw):
    body = bytearray(body)
    for _ in range(draw.randint(1, 3)):
        at, kind = draw.randrange(len(body)), draw.random()
        if kind < 0.4:
            body[at] = draw.choice([0, 1, 127, 128, 255, draw.randrange(256)])
        elif kind < 0.8:
            body[at] ^= 1 << draw.randrange(8)
        else:
            body[at : at + draw.randrange(4)] = draw.choice(TOKENS)
    return bytes(body)


@pytest.mark.parametrize(("media_type", "body"), SEEDS.values(), ids=list(SEEDS))
def test_a_damaged_body_is_read_or_refused(media_type, body):
    draw = random.Random(0)
    query = "" if body.startswith(b'{"ids"') else "group_column=g"
    assert len(contents(body, media_type, query)["scores"]) == 3
    statuses = set()
    for _ in range(ROUNDS):
        try:
            found = contents(damaged(body, draw), media_type, query, max_body_bytes=LIMIT)
        except Problem as problem:
            json.dumps(problem.document(), ensure_ascii=False).encode()
            statuses.add(problem.status)
        else:
            assert np.isfinite(found["scores"]).all()
            assert len(found["scores"]) == len(found["labels"])
    assert {422} <= statuses <= {413, 422}


def test_seconds_that_overflow_as_milliseconds_are_refused():
    body = as_arrow(zeros(1) | {"timestamp": pa.array([2**62], pa.timestamp("s"))})
    assert refusal(body, ARROW, form=ObservationsForm).code == "bad_time"
