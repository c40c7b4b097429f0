"""Columns and values that could be read in two ways, in every format."""

import bz2
from datetime import date, datetime

import numpy as np
import pyarrow as pa
import pytest

from calibrd.data.batch import Upload
from calibrd.data.clusters import NO_CLUSTER
from calibrd.data.conform import encode_labels, reading_warnings
from calibrd.data.forms import CalibrateForm, FitForm, LabelsForm, ObservationsForm
from calibrd.data.sample import EXCLUDED
from calibrd.data.signature import Signature
from calibrd.data.validate import check_not_ahead
from calibrd.errors import BadData
from calibrd.formats.decode import decode_if_small, unpacked_size
from calibrd.formats.media import ARROW, CSV, JSON, PARQUET
from calibrd.limits import Limits
from tests.batch_bodies import WRITERS, as_arrow, contents, read, refusal, sample_of

TWO = {"score": [0.25, 0.75], "label": [0, 1]}
KEY_OF_7 = int.from_bytes(bytes.fromhex("e75017cace788f82"), "little", signed=True)  # from `b2sum -l 64`
NINE = 1_799_053_200_000  # 2027-01-04T09:00:00Z
EVERY_FORMAT = pytest.mark.parametrize("media_type", WRITERS)


@EVERY_FORMAT
def test_weight_is_ambiguous_beside_columns_that_are_not_read(media_type):
    body = WRITERS[media_type](TWO | {"Weight": [61, 94], "height": [160, 182]})
    assert refusal(body, media_type).field == "weight_column"
    assert sample_of(body, media_type, "weight_column=none").weights is None
    for query in ("weight_column=weight", "group_column=height"):
        assert sample_of(body, media_type, query).weights.tolist() == [61, 94]
    familiar = WRITERS[media_type](TWO | {"weight": [1, 2], "id": ["a", "b"], "Unnamed: 0": [0, 1]})
    assert sample_of(familiar, media_type).weights.tolist() == [1, 2]


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("header", "times"),
    [
        ("when", ["2026-06-05", "2026-06-06"]),
        ("x", ["03/04/2026 09:00", "04/04/2026 09:00"]),
        ("x", [None, "5 Jun 2026"]),
        ("created_at", [1_780_000_000, 1_780_000_001]),
        ("orderDate", [20260605, 20260606]),
    ],
)
def test_an_unread_column_of_times_is_ambiguous_where_rows_are_stored(media_type, header, times):
    body = WRITERS[media_type](TWO | {"id": ["a", "b"], header: times})
    assert refusal(body, media_type, form=ObservationsForm).field == "timestamp_column"
    assert refusal(body, media_type, "name=a&log=true", CalibrateForm).field == "timestamp_column"
    assert "timestamps" not in contents(body, media_type, "timestamp_column=none")
    for query, form in (("", FitForm), ("", LabelsForm), ("name=a", CalibrateForm)):
        assert read(body, media_type, query, form)[1].timestamps is None


@pytest.mark.parametrize("media_type", [ARROW, PARQUET])
@pytest.mark.parametrize("time", [date(2026, 6, 5), datetime(2026, 6, 5, 9)])
def test_a_typed_column_of_times_is_ambiguous_too(media_type, time):
    body = WRITERS[media_type](TWO | {"x": [time] * 2})
    assert refusal(body, media_type, form=ObservationsForm).field == "timestamp_column"


@EVERY_FORMAT
def test_other_columns_are_not_taken_for_times(media_type):
    others = {"build": ["1.2.3"] * 2, "account": [1_780_000_000] * 2, "day": [3, 4], "key": ["2026-06-05-x9"] * 2}
    assert contents(WRITERS[media_type](TWO | others), media_type)["scores"] == TWO["score"]


@EVERY_FORMAT
def test_a_fit_reads_times_and_warns_of_those_that_it_cannot(media_type):
    body = WRITERS[media_type](TWO | {"timestamp": ["2027-01-04 09:00"] * 2})
    assert sample_of(body, media_type).times.tolist() == [NINE] * 2
    body = WRITERS[media_type](TWO | {"timestamp": ["03/04/2027"] * 2})
    assert [
        code for code, _ in reading_warnings(read(body, media_type, "", FitForm)[1], sample_of(body, media_type))
    ] == ["unread_timestamps"]
    assert refusal(body, media_type, "timestamp_column=timestamp").code == "ambiguous_time"


@EVERY_FORMAT
@pytest.mark.parametrize(
    ("time", "expected"),
    [
        (202701040900, NINE),
        ("20270104090000", NINE),
        (20270104, NINE - 9 * 3_600_000),
        (202_799_999_999, 202_799_999_999),
    ],
)
def test_dates_without_separators(media_type, time, expected):
    assert contents(WRITERS[media_type](TWO | {"timestamp": [time] * 2}), media_type)["timestamps"] == [expected] * 2
    assert contents({"scores": [0.5], "labels": [1], "timestamps": [time]})["timestamps"] == [expected]


def test_one_wrong_date_without_separators_does_not_turn_the_rest_into_milliseconds():
    body = {"scores": [0.5] * 3, "labels": [1] * 3, "timestamps": [202701040900, 202702300900, 202701050900]}
    assert refusal(body).row == 1


def test_times_over_a_day_ahead_are_not_stored():
    _, batch = read("score,label,timestamp\n.1,0,2027-01-04\n.2,1,2027-01-06", CSV)
    check_not_ahead(batch, NINE + 86_400_000)
    with pytest.raises(BadData, match=r"Line 3.*2027-01-06"):
        check_not_ahead(batch, NINE)


@pytest.mark.parametrize(
    "body", ['score\n"1,200"\n"2,500"\n', "score\n1,200\n", 'score,x\n"1,200.5",a\n', "score\n1 200\n"]
)
def test_thousands_are_never_read_as_decimals(body):
    assert "thousands" in refusal(body, CSV, "name=a", CalibrateForm).detail


def test_a_lone_column_may_have_decimal_commas():
    assert read("score\n1,200\n0,5\n", CSV, "name=a", CalibrateForm)[1].scores.tolist() == [1.2, 0.5]


@pytest.mark.parametrize(
    ("written", "whole"),
    [
        (["101.0", "-7.00"], ["101", "-7"]),
        (["1.010000000000000000e+02", "7.000000e+00"], ["101", "7"]),
        (["1.0", "1.10"], None),
        (["007.0", "8.0"], None),
        (["1.23457E+11", "1.23458E+11"], None),  # a spreadsheet has cut their digits
    ],
)
def test_ids_written_as_floats(written, whole):
    _, batch = read("id,label\n" + "".join(f"{text},1\n" for text in written), CSV, form=LabelsForm)
    assert (batch.ids, batch.whole_ids) == (written, whole)


def test_ids_that_are_floats_are_integers_and_ids_that_are_text_stay_so():
    assert read({"ids": [101.0, "102.0"], "labels": [0, 1]}, form=LabelsForm)[1].ids == ["101", "102.0"]


@EVERY_FORMAT
def test_the_batch_says_which_header_was_read_as_what(media_type):
    body = WRITERS[media_type]({"a": [1, 2], "b": [3, 4], "LABEL": [0, 1], "site": ["x", "y"], "ID": [1, 2]})
    _, batch = read(body, media_type, "score_column=a&score_column=B&group_column=site")
    assert batch.columns == {"scores": ["a", "b"], "labels": "LABEL", "ids": "ID", "groups": ["site"]}


@EVERY_FORMAT
def test_clusters_have_the_same_keys_in_every_format_and_release(media_type):
    body = WRITERS[media_type]({"score": [0.5] * 4, "label": [1] * 4, "user": [7.0, None, 7.0, None]})
    keys = read(body, media_type, "cluster_column=user")[1].clusters.tolist()
    assert keys == [KEY_OF_7, NO_CLUSTER] * 2
    assert read({"scores": [0.5], "labels": [1], "clusters": ["7"]})[1].clusters.tolist() == keys[:1]
    assert len(set(sample_of(body, media_type, "cluster_column=user").clusters)) == 3


@EVERY_FORMAT
def test_excluded_rows(media_type):
    body = WRITERS[media_type](TWO | {"excluded": [True, None]})
    assert contents(body, media_type)["labels"] == [EXCLUDED, 1]
    for header, query in (("excluded", ""), ("blocked", "excluded_column=blocked")):
        _, batch = read(WRITERS[media_type]({"id": ["a"], header: ["yes"]}), media_type, query, LabelsForm)
        assert encode_labels(batch.labels, Signature("logit")).tolist() == [EXCLUDED]
    assert refusal(WRITERS[media_type](TWO | {"excluded": ["no", "maybe"]}), media_type, form=ObservationsForm).row == 1


@pytest.mark.parametrize("media_type", [CSV, JSON])
def test_the_service_unpacks_no_container_and_says_so(media_type):
    for body, kind in ((bz2.compress(b"score"), "bzip2"), (pa.compress(b"score", "zstd", asbytes=True), "zstd")):
        assert f"is {kind}" in refusal(body, media_type).detail
    assert PARQUET in refusal(WRITERS[PARQUET](TWO), media_type).detail


def test_the_bound_on_what_a_body_unpacks_to():
    zeros = {"score": np.zeros(100_000)}
    plain = as_arrow(zeros)
    assert unpacked_size(Upload(plain, ARROW)) == len(plain)
    assert unpacked_size(Upload(as_arrow(zeros, compression="zstd"), ARROW)) > 800_000
    for column in (pa.nulls(10**6), pa.array(["x"]).dictionary_encode(), pa.array(["x"], pa.string_view())):
        assert unpacked_size(Upload(as_arrow({"id": column}), ARROW)) is None
    for upload in (Upload(b"junk", ARROW), Upload(b"", PARQUET), Upload(b"", CSV, "gzip")):
        assert unpacked_size(upload) is None


def test_only_what_is_known_to_be_small_is_decoded_as_such():
    for options, most_bytes, decoded in (({}, 9000, True), ({}, 8000, False), ({"compression": "zstd"}, 8000, False)):
        upload = Upload(as_arrow({"score": np.zeros(1000)}, **options), ARROW, "", "name=a")
        assert (decode_if_small(upload, CalibrateForm, Limits(), most_bytes) is not None) == decoded


def test_a_plain_arrow_stream_needs_no_stream_reader(monkeypatch):
    monkeypatch.delattr(pa.ipc, "RecordBatchStreamReader")
    assert contents(as_arrow(TWO, 1), ARROW)["scores"] == TWO["score"]


@EVERY_FORMAT
def test_times_that_are_not_logged_matter_only_to_a_map_that_depends_on_them(media_type):
    def batch(**column):
        return read(WRITERS[media_type](TWO | column), media_type, "name=a", CalibrateForm)[1]

    assert batch(timestamp=[NINE] * 2).certain_timestamps().tolist() == [NINE] * 2
    assert batch().certain_timestamps() is None
    for unread in (batch(timestamp=["soon"] * 2), batch(date=["2027-01-04"] * 2)):
        with pytest.raises(BadData):
            unread.certain_timestamps()
