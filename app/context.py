"""What a task needs, whether it runs in a thread of the server or in a child process."""

from dataclasses import dataclass

from app.db.engine import Database
from app.serving.version import VersionFinder
from app.settings import Settings


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    database: Database
    versions: VersionFinder
