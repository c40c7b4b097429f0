"""One table as pandas, polars, numpy, pyarrow, R and Spark save it, and in each container."""

import bz2
import gzip
import json
import lzma
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from calibrd.data.conform import conform_scores, infer_signature, to_sample
from calibrd.data.forms import CalibrateForm, EvaluateForm, FitForm, ObservationsForm
from calibrd.data.sample import UNLABELLED
from calibrd.errors import BadData
from calibrd.formats.files import read_file

SCORES, LABELS = [0.125, 0.4385, 0.625, 0.875], [0, 1, 0, 1]
FRAME = pd.DataFrame({"score": SCORES, "label": LABELS})
NOTED = FRAME.assign(note=["a b", None, "c", "d"], age=[1.5, np.nan, 3, 4]).set_axis([7, 10, 3, 2])
MATRIX, CSV = FRAME.to_numpy(), FRAME.to_csv(index=False).encode()
BY_NUMBER = {"score_column": ["0"], "label_column": "1"}
PAIRS = [[{"label": 1, "prob": score}, {"label": 0, "prob": 1 - score}] for score in SCORES]
ROWS = np.array([[0.5, 0.25, 0.25], [0.125, 0.75, 0.125], [0.0, 0.25, 0.75]])
ANIMALS = ["cat", "dog", "owl"]


def text(content):
    return lambda path: path.write_bytes(content if isinstance(content, bytes) else content.encode())


def lines(rows):
    return text("".join(json.dumps(row) + "\n" for row in rows))


def parquet(**columns):
    return lambda path: pq.write_table(pa.table(columns), path)


def zipped(**files):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return write


def spark_folder(path):
    path.mkdir()
    (path / "_SUCCESS").touch()
    (path / ".part-0.parquet.crc").write_bytes(b"crc")
    for part in range(2):
        FRAME[2 * part : 2 * part + 2].to_parquet(path / f"part-{part}.snappy.parquet", index=False)


def workbook(path, hidden=True):
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        pd.DataFrame().to_excel(writer, sheet_name="Empty")
        pd.DataFrame({"About": ["From the test set", "Version 2"]}).to_excel(writer, sheet_name="Notes", index=False)
        NOTED.to_excel(writer, sheet_name="Scores", startrow=2, startcol=1)
        writer.sheets["Scores"]["A1"] = "January's scores"
        FRAME.to_excel(writer, sheet_name="Old")
        writer.sheets["Old"].sheet_state = "hidden" if hidden else "visible"


def vectors(rows):
    """As Spark stores them: a row with a zero is sparse."""
    return [
        {"type": 1, "size": None, "indices": None, "values": row.tolist()}
        if row.all()
        else {"type": 0, "size": len(row), "indices": np.flatnonzero(row).tolist(), "values": row[row > 0].tolist()}
        for row in rows
    ]


def sample_of(path, form_type=FitForm, **query):
    form, batch = read_file(path, form_type, query)
    return to_sample(form, batch, infer_signature(form, batch, None))


BINARY = {
    **{
        f"pandas-{orient}.json": lambda path, orient=orient: NOTED.to_json(path, orient=orient)
        for orient in ("columns", "records", "split", "index", "table")
    },
    "pandas-lines.json": lambda path: NOTED.to_json(path, orient="records", lines=True),
    "pandas-indented.json": lambda path: NOTED.to_json(path, orient="records", indent=2),
    "python-lists.json": text(json.dumps(NOTED.to_dict("list"))),
    "python-records.jsonl": lines(NOTED.to_dict("records")),
    "polars.jsonl": pl.from_pandas(FRAME).write_json,
    "polars.json": pl.from_pandas(FRAME).write_json,
    "polars-lines.json": pl.from_pandas(FRAME).write_ndjson,
    "polars.arrow": pl.from_pandas(NOTED).write_ipc,
    "polars.parquet": pl.from_pandas(NOTED).write_parquet,
    "polars-stream": pl.from_pandas(FRAME).write_ipc_stream,
    "no-extension": text(FRAME.to_json(orient="records")),
    "request.json": text(json.dumps({"scores": SCORES, "labels": LABELS})),
    "quoted.json": text(json.dumps({"scores": list(map(str, SCORES)), "labels": list(map(str, LABELS))})),
    "quoted.jsonl": lines(FRAME.astype(str).to_dict("records")),
    "one-output.json": text(json.dumps({"scores": MATRIX[:, :1].tolist(), "labels": MATRIX[:, 1:].tolist()})),
    "one-output.parquet": parquet(score=MATRIX[:, :1].tolist(), label=MATRIX[:, 1:].tolist()),
    "one-output.csv": pd.DataFrame({"score": list(MATRIX[:, :1]), "label": list(MATRIX[:, 1:])}).to_csv,
    "pairs.jsonl": lines({"scores": pairs, "label": label} for pairs, label in zip(PAIRS, LABELS, strict=True)),
    "pairs.json": text(json.dumps({"scores": PAIRS, "labels": LABELS})),
    "pairs.parquet": parquet(score=PAIRS, label=LABELS),
    "pairs.csv": FRAME.assign(score=PAIRS).to_csv,
    "sentiment.json": FRAME.assign(score=[{"POSITIVE": score, "NEGATIVE": 1 - score} for score in SCORES]).to_json,
    "spark.parquet": parquet(score=vectors(np.c_[1 - MATRIX[:, 0], SCORES]), label=MATRIX[:, 1]),
    "spark-folder": spark_folder,
    "r-table.txt": text('"score" "label"\n' + "".join(f'"{n}" {s} {y:.0f}\n' for n, (s, y) in enumerate(MATRIX, 1))),
    "r-table.tsv": text("score\tlabel\n" + "".join(f"row{n}\t{s}\t{y:.0f}\n" for n, (s, y) in enumerate(MATRIX))),
    "r-table.csv": text('"score","label"\n' + "".join(f'"{n}",{s},{y:.0f}\n' for n, (s, y) in enumerate(MATRIX, 1))),
    "savetxt.csv": lambda path: np.savetxt(path, MATRIX, delimiter=",", header="score,label"),
    "savetxt.txt": lambda path: np.savetxt(path, MATRIX, header="score label"),
    "savetxt-aligned.txt": lambda path: np.savetxt(path, MATRIX, "%10.4f", header="score label"),
    "spaces.txt": lambda path: NOTED.to_csv(path, sep=" ", index=False),
    "printed.txt": text(FRAME.to_string()),
    "printed-no-index.txt": text(FRAME.to_string(index=False)),
    "percent.csv": FRAME.assign(score=[f"{score:.2%}" for score in SCORES]).to_csv,
    "percent.json": FRAME.assign(score=[f"{score:.2%}" for score in SCORES]).to_json,
    "percent-french.csv": text("score;label\n12,5\u00a0%;0\n43,85 %;1\n62,5%;0\n87,5%;1\n"),
    "yes-no.csv": FRAME.assign(label=["No", "Yes", "no", "YES"]).to_csv,
    "postgresql.csv": FRAME.assign(label=list("ftft")).to_csv,
    "twice.csv": pd.concat([FRAME, FRAME], axis=1).to_csv,
    "twice.parquet": lambda path: pq.write_table(pa.table([SCORES, LABELS, SCORES], ["score", "label", "score"]), path),
    "fields.npy": lambda path: np.save(path, FRAME.to_records(index=False)),
    "arrays.npz": lambda path: np.savez_compressed(path, scores=SCORES, labels=LABELS),
    "book.xlsx": workbook,
    "pandas.csv.zip": lambda path: FRAME.to_csv(path),
    "finder.zip": zipped(**{"data/a.json": FRAME.to_json(), "__MACOSX/data/._a.json": "junk"}),
    "table.csv.gz": text(gzip.compress(CSV)),
    "table.csv.bz2": text(bz2.compress(CSV)),
    "table.json.xz": text(lzma.compress(FRAME.to_json().encode())),
    "table.csv.zst": text(pa.compress(CSV, "zstd", asbytes=True)),
    "table.parquet.gz": text(gzip.compress(FRAME.to_parquet())),
}
WITHOUT_HEADER = {
    "savetxt.txt": lambda path: np.savetxt(path, MATRIX),
    "aligned.txt": lambda path: np.savetxt(path, MATRIX, "%10.4f"),
    "commented.csv": lambda path: np.savetxt(path, MATRIX, delimiter=",", header="from the test set"),
    "bare.csv": lambda path: FRAME.to_csv(path, header=False, index=False),
    "bare-semicolons.csv": lambda path: FRAME.to_csv(path, header=False, index=False, sep=";", decimal=","),
    "numbered.csv": pd.DataFrame(MATRIX).to_csv,
    "named.csv": text(CSV),
    "values.json": lambda path: FRAME.to_json(path, orient="values"),
    "matrix.npy": lambda path: np.save(path, MATRIX),
    "big-endian.npy": lambda path: np.save(path, np.asfortranarray(MATRIX.astype(">f8"))),
}


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_export_is_fitted_and_evaluated_as_the_clean_table(name, tmp_path):
    BINARY[name](tmp_path / name)
    for form_type in (FitForm, EvaluateForm):
        sample = sample_of(tmp_path / name, form_type)
        assert (sample.scores.tolist(), sample.labels.tolist(), sample.score_type) == (SCORES, LABELS, "probability")


def test_the_keys_of_json_have_no_numbers(tmp_path):
    FRAME.rename(columns={"score": "p"}).to_json(tmp_path / "a.json")
    with pytest.raises(BadData, match="no order"):
        sample_of(tmp_path / "a.json", **BY_NUMBER)


@pytest.mark.parametrize("name", WITHOUT_HEADER)
def test_columns_by_number(name, tmp_path):
    WITHOUT_HEADER[name](tmp_path / name)
    sample = sample_of(tmp_path / name, **BY_NUMBER)
    assert (sample.scores.tolist(), sample.labels.tolist()) == (SCORES, LABELS)


def printed(spell):
    return pd.DataFrame({"score": [spell(row) for row in ROWS], "label": range(3)}).to_csv


def by_class(row):
    """As a Hugging Face pipeline gives them: the likeliest first."""
    return [{"label": ANIMALS[column], "score": row[column]} for column in np.argsort(-row)]


WIDE = pd.DataFrame(ROWS, columns=list("abc")).join(pd.get_dummies(pd.Series(list("abc")), prefix="y"))
ONE_HOT = {"score_column": list("abc"), "label_column": ["y_c", "y_a", "y_b"]}
MULTICLASS = {
    "numpy.csv": (printed(str), {}),
    "repr.csv": (printed(lambda row: repr(row.astype(np.float32))), {}),
    "scalars.csv": (printed(lambda row: str(list(row))), {}),
    "tuples.csv": (printed(lambda row: str(tuple(row.tolist()))), {}),
    "torch.csv": (printed(lambda row: f"tensor({row.tolist()}, grad_fn=<SoftmaxBackward0>)"), {}),
    "postgresql.csv": (printed(lambda row: "{" + ",".join(map(str, row)) + "}"), {}),
    "spark.parquet": (parquet(score=vectors(ROWS), label=[0.0, 1.0, 2.0]), {}),
    "spark.json": (lines({"score": row, "label": label} for label, row in enumerate(vectors(ROWS))), {}),
    "pipeline.jsonl": (lines({"score": by_class(ROWS[row]), "label": ANIMALS[row]} for row in range(3)), {}),
    "pipeline.parquet": (parquet(score=list(map(by_class, ROWS)), label=[0, 1, 2]), {"classes": ANIMALS}),
    "structs.parquet": (parquet(score=[dict(zip(ANIMALS, row, strict=True)) for row in ROWS], label=ANIMALS), {}),
    "maps.parquet": (
        parquet(
            score=pa.array([list(enumerate(row)) for row in ROWS], pa.map_(pa.int64(), pa.float64())), label=[0, 1, 2]
        ),
        {},
    ),
    "polars.parquet": (pl.DataFrame({"score": ROWS, "label": np.eye(3, dtype=bool)}).write_parquet, {}),
    "one-hot.csv": (WIDE.to_csv, ONE_HOT),
    "one-hot.parquet": (WIDE.to_parquet, ONE_HOT),
    "one-hot.json": (WIDE.to_json, ONE_HOT),
    "one-hot-printed.csv": (pd.DataFrame({"score": list(ROWS), "label": list(np.eye(3))}).to_csv, {}),
    "one-hot-request.json": (text(json.dumps({"scores": ROWS.tolist(), "labels": np.eye(3).tolist()})), {}),
    "classes.csv": (
        pd.DataFrame(ROWS[:, ::-1], columns=ANIMALS[::-1]).assign(label=ANIMALS).to_csv,
        {"classes": ANIMALS},
    ),
    "arrays.npz": (lambda path: np.savez(path, score=ROWS.astype(np.float32), label=range(3)), {}),
}


@pytest.mark.parametrize("name", MULTICLASS)
def test_a_multiclass_export_is_fitted_and_evaluated_as_the_clean_table(name, tmp_path):
    write, query = MULTICLASS[name]
    write(tmp_path / name)
    for form_type in (FitForm, EvaluateForm):
        sample = sample_of(tmp_path / name, form_type, **query)
        assert (sample.scores.tolist(), sample.labels.tolist()) == (ROWS.tolist(), [0, 1, 2])


@pytest.mark.parametrize("scores", [np.array(SCORES), ROWS])
def test_a_lone_array_is_the_scores(scores, tmp_path):
    np.save(tmp_path / "scores.npy", scores)
    (tmp_path / "scores.json").write_text(json.dumps(scores.tolist()))
    for name in ("scores.npy", "scores.json"):
        form, batch = read_file(tmp_path / name, CalibrateForm, {"name": "a"})
        assert conform_scores(batch, infer_signature(form, batch, None)).tolist() == scores.tolist()


def test_a_partitioned_folder_gives_its_partitions_as_a_column(tmp_path):
    FRAME.assign(country=["DE", "DE", "FR", "FR"]).to_parquet(tmp_path, partition_cols=["country"])
    sample = sample_of(tmp_path, group_column=["country"])
    assert sample.scores.tolist() == SCORES
    assert (sample.groups["country"].values, sample.groups["country"].codes.tolist()) == (("DE", "FR"), [0, 0, 1, 1])


def test_a_workbook_keeps_its_ids_and_times(tmp_path):
    times = pd.to_datetime(["2027-01-04 09:00:00", "2027-01-05 00:00:00"])
    FRAME[:2].assign(id=[101, 123456789012], timestamp=times).to_excel(tmp_path / "a.xlsx")
    _, batch = read_file(tmp_path / "a.xlsx", ObservationsForm, {})
    assert batch.ids == ["101", "123456789012"]
    assert batch.timestamps.tolist() == times.as_unit("ms").astype(int).tolist()


def test_rs_missing_label_is_not_known_yet(tmp_path):
    text('"","score","label"\n"1",0.1,NA\n"2",0.4,TRUE\n')(tmp_path / "r.csv")
    assert sample_of(tmp_path / "r.csv", ObservationsForm).labels.tolist() == [UNLABELLED, 1]


REFUSED = {
    "bare.csv": (lambda path: FRAME.to_csv(path, header=False, index=False), "no header row"),
    "bare.txt": (lambda path: np.savetxt(path, MATRIX), "no header row"),
    "differing.csv": (pd.concat([FRAME, 1 - FRAME], axis=1).to_csv, "they differ"),
    "half-a-number.csv": (text("score,label\n0,2,1\n1,0,0\n"), "3 values"),
    "unnamed-last.tsv": (text("score\tlabel\n0.2\t1\t0\n0.3\t0\t1\n"), "3 values"),
    "mixed-percent.csv": (text("score,label\n20%,1\n0.3,0\n"), "Line 3.*percentage"),
    "shortened.csv": (text("score,label\n[0.1 0.2 ... 0.1],1\n"), r"\.\.\."),
    "sparse.csv": (text('score,label\n"(3,[0,2],[0.1,0.9])",1\n'), "sparse vector"),
    "top-label.jsonl": (
        lines({"score": by_class(ROWS[row])[:2], "label": "cat"} for row in range(3)),
        "every row needs",
    ),
    "unordered.jsonl": (lines({"score": by_class(ROWS[row]), "label": row} for row in range(3)), "`classes`"),
    "sheets.xlsx": (lambda path: workbook(path, hidden=False), "'Scores', 'Old'"),
    "two.zip": (zipped(a=CSV, b=CSV), "2 files"),
    "cut.csv.xz": (text(lzma.compress(CSV)[:-20]), "xz"),
    "cut.csv.zst": (text(pa.compress(CSV * 99, "zstd", asbytes=True)[:-9]), "zstd"),
    "cut.csv.gz": (text(gzip.compress(CSV)[:-20]), "gzip"),
    "frame.pkl": (FRAME.to_pickle, "Pickles"),
    "objects.npy": (lambda path: np.save(path, np.array([{}, 1])), "allow_pickle"),
    "empty-folder": (lambda path: path.mkdir(), "no Parquet"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_refused_names_its_true_cause(name, tmp_path):
    write, cause = REFUSED[name]
    write(tmp_path / name)
    with pytest.raises(BadData, match=cause):
        sample_of(tmp_path / name)
