"""A Python call's arguments as the form and the batch that a request would have given."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import urlencode

from calibrd.data.arrays import read_arrays
from calibrd.data.batch import Batch, Upload
from calibrd.data.validate import check_form
from calibrd.errors import BadData
from calibrd.formats.arguments import TableFile, as_arrow, as_fields, as_query, as_table
from calibrd.formats.fields import F, build_form
from calibrd.formats.media import ARROW
from calibrd.limits import LOCAL_LIMITS

Column = Any  # a list, a numpy array, or a pandas or polars series or data frame


def read_call(form_type: type[F], columns: Mapping[str, Any], fields: Mapping[str, Any]) -> tuple[F, Batch]:
    """The first of `columns` may be a whole table instead: a path, or a data frame. None is left out of both."""
    first, *others = columns
    table = as_table(columns[first], {name: columns[name] for name in others}, fields)
    if table is None:
        form = _read_form(form_type, fields)
        return form, read_arrays(form, **columns)
    # Only tables need pyarrow.
    from calibrd.formats.decode import decode
    from calibrd.formats.files import read_file

    if isinstance(table, TableFile):
        return read_file(table.path, form_type, as_query(fields), file_format=table.format, encoding=table.encoding)
    return decode(Upload(as_arrow(table), ARROW, "", urlencode(as_query(fields), doseq=True)), form_type, LOCAL_LIMITS)


def checked_headers(keywords: dict[str, Any]) -> dict[str, Any]:
    """A function's further keywords, which may only name a table's columns."""
    for name in keywords:
        if not name.endswith("_column"):
            raise BadData("unknown_field", f"{name!r} is not an argument here. `help` lists them.", name)
    return keywords


def _read_form(form_type: type[F], fields: Mapping[str, Any]) -> F:
    form = build_form(as_fields(fields), form_type)
    check_form(form, LOCAL_LIMITS)
    return form
