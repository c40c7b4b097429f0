"""Versions on their way out of the service, and on their way in."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

from calibrd import __version__
from calibrd.calibrator import Calibrator
from calibrd.data.batch import Upload
from calibrd.data.validate import check_text
from calibrd.errors import BadData, UnknownFormat
from calibrd.exports.document import Contents, from_json
from calibrd.exports.export import ExportFormat, export
from calibrd.server.db.engine import Database
from calibrd.server.services.context import Context
from calibrd.server.store.calibrators import find_calibrator, get_calibrator
from calibrd.server.store.versions import NewVersion, load_calibrator


class ExportRequest(NamedTuple):
    name: str
    number: int
    export_format: ExportFormat
    column: str
    with_table: bool

    def etag(self, checksum: str) -> str:
        return f'"{hashlib.sha256(repr((__version__, checksum, *self)).encode()).hexdigest()[:32]}"'


def read_contents(database: Database, name: str, number: int) -> Contents:
    with database.read() as connection:
        version = load_calibrator(connection, get_calibrator(connection, name), number)
    return Contents(version.params, version.signature, version.findings)


def export_version(context: Context | None, contents: Contents, request: ExportRequest) -> bytes:
    name, number, export_format, column, with_table = request
    return export(contents, export_format, column=column, with_table=with_table, source=(name, number))


def read_import(context: Context, upload: Upload, name: str) -> NewVersion:
    """Runs in a child process, and stores nothing."""
    if upload.content_encoding not in ("", "identity"):
        raise UnknownFormat("unknown_encoding", "An import is plain JSON. Send it without a Content-Encoding.")
    params, signature, findings = from_json(upload.body, context.settings)
    if findings["model"] is not None:
        check_text(findings["model"], "findings.model", context.settings.max_name_length)
    if findings["rows"] is None or findings["score_reference"] is None:
        detail = "It comes from a blob of release 0.1.0, which holds only the map. Export the version from its service."
        raise BadData("bad_export", detail, "findings")
    with context.database.read() as connection:
        existing = find_calibrator(connection, name)
    # A fit from a file remembers its headers, and one from arrays has none. They are the same calibrator.
    if existing and None in (signature.score_names, existing.signature.score_names):
        signature = replace(signature, score_names=existing.signature.score_names)
    return NewVersion.of(Calibrator.assemble(params, signature, findings))
