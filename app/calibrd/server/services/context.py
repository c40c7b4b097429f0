"""What a task needs, whether it runs in a thread of the server or in a child process."""

from dataclasses import dataclass

from calibrd.data.batch import Batch, Upload
from calibrd.formats.decode import decode
from calibrd.formats.fields import F
from calibrd.server.db.engine import Database
from calibrd.server.settings import Settings
from calibrd.server.store.loaded_versions import VersionFinder


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    database: Database
    versions: VersionFinder

    def decode(self, upload: Upload, form_type: type[F]) -> tuple[F, Batch]:
        """The request's form and batch, within the server's limits."""
        return decode(upload, form_type, self.settings)
