"""What a task needs, whether it runs in a thread of the server or in a child process."""

from dataclasses import dataclass

from calibrd.server.db.engine import Database
from calibrd.server.settings import Settings
from calibrd.server.store.loaded_versions import VersionFinder


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    database: Database
    versions: VersionFinder
