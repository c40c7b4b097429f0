"""From a table of any format to a batch, with the checks that need its other columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from calibrd.data.batch import UNREAD_TIMES, Batch, Headers, LineFinder, locate
from calibrd.data.forms import Form, ObservationsForm
from calibrd.data.spelling import show
from calibrd.data.validate import Columns, build_batch, checked_times
from calibrd.errors import BadData, Problem
from calibrd.formats.tables.headers import STORED_ROWS, Source, Wanted, list_headers
from calibrd.formats.tables.times import looks_like_times
from calibrd.limits import Limits


class Table(NamedTuple):
    """An opened table. A place is a column's position in it."""

    names: Sequence[str]
    sources: Sequence[Source]
    values: Mapping[int, Any]  # the sources' columns by place, in the reader's own form
    read: Callable[[Source, list[Any], tuple[str, ...], Limits], Any]  # from a source, its values and its headers
    sample: Callable[[int], Sequence[object]]  # the first few values of any column
    find_line: LineFinder | None = None


def read_table(table: Table, form: Form, wanted: Wanted, limits: Limits) -> Batch:
    columns: Columns = {}
    headers: Headers = {}
    groups = []
    warnings = []
    # A file of stored rows holds those that came without ids too.
    blank_ids = isinstance(form, ObservationsForm) and STORED_ROWS.issubset(table.names)
    try:
        for source in table.sources:
            names = tuple([table.names[place] for place in source.places])
            try:
                column = _read_source(table, source._replace(may_be_blank=blank_ids), names, limits)
            except BadData as problem:
                if not source.dispensable:
                    raise
                detail = f"Column {show(names[0])} was not read as times. {locate(problem, table.find_line).detail}"
                warnings.append((UNREAD_TIMES, detail))
                continue
            if source.column == "groups":
                columns.setdefault("groups", {})[source.attribute] = column
                groups.append(names[0])
            else:
                columns[source.column] = column
                headers[source.column] = names[0] if len(names) == 1 else list(names)
        if wanted.assumes_now and "timestamps" not in columns and not warnings and (doubt := _unread_times(table)):
            if wanted.needs_times:
                raise BadData("ambiguous_column", doubt, "timestamp_column")
            warnings.append((UNREAD_TIMES, doubt))
        batch = build_batch(form, columns, limits, table.find_line, blank_ids=blank_ids)
    except Problem as problem:
        if problem.code in ("bad_value", "bad_time", "ambiguous_time", "ambiguous_number"):  # perhaps the wrong column
            problem = BadData(problem.code, f"{problem.detail} {list_headers(table.names)}", problem.field, problem.row)
        raise locate(problem, table.find_line) from None
    batch.columns = headers | {"groups": groups} if groups else headers
    batch.warnings = tuple(warnings)
    return batch


def _read_source(table: Table, source: Source, names: tuple[str, ...], limits: Limits) -> Any:
    for place, copy in source.copies:
        if table.values[place] != table.values[copy]:
            detail = f"2 columns are called {show(table.names[place])}, and they differ. Rename or remove one."
            raise BadData("ambiguous_column", f"{detail} {list_headers(table.names)}", source.column)
    column = table.read(source, [table.values[place] for place in source.places], names, limits)
    return checked_times(column) if source.dispensable else column


def _unread_times(table: Table) -> str | None:
    """Rows without times are taken to be of now, which would pass old rows off as today's."""
    if len(table.names) == 1:
        return None
    read = {place for source in table.sources for place in source.places}
    for place, name in enumerate(table.names):
        if place not in read and looks_like_times(name, table.sample(place)):
            return (
                f"Column {show(name)} holds times, but is not read, so these rows would count as of now. If it says "
                "when they were predicted, name it with `timestamp_column`. If not, set `timestamp_column` to none."
            )
    return None
