"""The media types of batches. The client imports this, so it imports nothing."""

JSON = "application/json"
CSV = "text/csv"
TSV = "text/tab-separated-values"
JSON_LINES = "application/x-ndjson"
PARQUET = "application/vnd.apache.parquet"
ARROW = "application/vnd.apache.arrow.stream"

MEDIA_TYPES = (JSON, CSV, TSV, JSON_LINES, PARQUET, ARROW)

# From every name that a format goes by.
FORMATS = {
    **{media_type: media_type for media_type in MEDIA_TYPES},
    "": JSON,
    "application/x-www-form-urlencoded": JSON,  # what curl sends unless told otherwise
    "application/csv": CSV,
    "text/tsv": TSV,
    "application/ndjson": JSON_LINES,
    "application/jsonl": JSON_LINES,
    "application/x-jsonlines": JSON_LINES,
    "application/x-parquet": PARQUET,
    "application/vnd.apache.arrow.file": ARROW,
}

# By a file's extension.
FILE_FORMATS = {
    "csv": CSV,
    "tsv": TSV,
    "json": JSON,
    "jsonl": JSON_LINES,
    "ndjson": JSON_LINES,
    "parquet": PARQUET,
    "pq": PARQUET,
    "arrow": ARROW,
    "arrows": ARROW,
    "feather": ARROW,
}

_STARTS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    **{b"BZh%d1AY&SY" % level: "bzip2" for level in range(1, 10)},
    b"\xfd7zXZ\0": "xz",
    b"PK\x03\x04": "zip",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\x93NUMPY": "a numpy array",
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
    **{bytes((0x80, protocol)): "pickle" for protocol in range(2, 6)},
}


def recognise(start: bytes | bytearray) -> str | None:
    """What a file is by its first bytes, unless it is text."""
    if not start.startswith(tuple(_STARTS)):
        return None
    return next(kind for magic, kind in _STARTS.items() if start.startswith(magic))
