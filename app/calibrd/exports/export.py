"""The one way out for a version, in every format."""

from typing import Literal, get_args

from calibrd.errors import BadData
from calibrd.exports.document import Contents, to_json
from calibrd.exports.onnx_graph import to_onnx
from calibrd.exports.sql import to_sql
from calibrd.exports.table import tabulate

ExportFormat = Literal["json", "sql", "onnx"]


def export(
    contents: Contents,
    export_format: str = "json",
    *,
    column: str = "score",
    with_table: bool = True,
    source: tuple[str, int] | None = None,
) -> bytes:
    """`column` is the one that the SQL reads. Without its table, JSON is small and quick, and can still be imported.

    `source` is the calibrator's name and the version's number, for whoever reads the JSON.
    """
    if export_format not in get_args(ExportFormat):
        raise BadData("bad_value", f"format is {export_format[:20]!r}; it takes json, sql or onnx.", "format")
    if export_format == "json":
        return to_json(contents, with_table=with_table, source=source)
    table = tabulate(contents.params, contents.signature)
    return to_sql(table, column).encode() if export_format == "sql" else to_onnx(table)
