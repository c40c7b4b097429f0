"""The log of every process, in which one lasting fault cannot bury the rest."""

import logging
from collections import Counter

_QUIET_SECONDS = 30


class Repeats(logging.Filter):
    """Passes a warning or an error once in a while for each line of code and type of exception, and counts the rest."""

    def __init__(self) -> None:
        super().__init__()
        self._last_passed: dict[object, float] = {}
        self._held_back: Counter[object] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        source = record.pathname, record.lineno, record.exc_info and record.exc_info[0]
        if abs(record.created - self._last_passed.get(source, 0)) < _QUIET_SECONDS:
            self._held_back[source] += 1
            return False
        self._last_passed[source] = record.created
        if count := self._held_back.pop(source, 0):
            record.msg = f"{record.msg} (and {count:,} like it since the last)"
        return True


def configure_logging() -> None:
    """Leaves alone the root handlers of a program that has set up its own."""
    handler = logging.StreamHandler()
    handler.addFilter(Repeats())
    logging.basicConfig(format="%(levelname)s:  %(name)s: %(message)s", handlers=[handler])
    for uvicorn_handler in logging.getLogger("uvicorn").handlers:
        uvicorn_handler.addFilter(Repeats())
