"""What a task needs, whether it runs in a thread of the server or in a child process."""

from dataclasses import dataclass

from app.batches.batch import Batch
from app.db.engine import Database
from app.errors import TooLarge
from app.serving.version import VersionFinder
from app.settings import Settings


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    database: Database
    versions: VersionFinder
    max_ids: int | None = None

    def check_room(self, batch: Batch) -> None:
        """Before storing it: a row with an id takes about a kilobyte on its way, however few bytes it came in."""
        if self.max_ids is not None and batch.ids is not None and batch.rows > self.max_ids:
            raise TooLarge("too_many_ids", f"At most {self.max_ids:,} ids can be stored from here.", "ids")
