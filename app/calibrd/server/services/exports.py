"""Versions on their way out of the service, and on their way in."""

import hashlib
from typing import NamedTuple

from calibrd import __version__
from calibrd.calibrator import Calibrator
from calibrd.data.batch import Upload
from calibrd.data.validate import check_text
from calibrd.exports.document import Contents, from_json
from calibrd.exports.export import ExportFormat, export
from calibrd.formats.decode import unpack
from calibrd.server.db.engine import Database
from calibrd.server.services.context import Context
from calibrd.server.store.calibrators import get_calibrator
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


def read_import(context: Context, upload: Upload) -> NewVersion:
    """Runs in a child process, and stores nothing."""
    body = unpack(upload.body, upload.content_encoding or "identity", context.settings)
    imported = Calibrator.assemble(*from_json(body, context.settings))
    if imported.model is not None:
        check_text(imported.model, "findings.model", context.settings.max_name_length)
    return NewVersion.of(imported)
