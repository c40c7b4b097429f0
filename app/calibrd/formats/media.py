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
GZIP_START = b"\x1f\x8b"
