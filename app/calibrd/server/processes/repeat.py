"""Background loops."""

import logging
import threading
from collections.abc import Callable

from calibrd.errors import Unavailable

logger = logging.getLogger(__name__)


def repeat(action: Callable[[], object], seconds: float, stop: threading.Event) -> threading.Thread:
    """Runs `action` in a thread, pausing between runs, until `stop` is set. A failed run does not end the loop."""

    def loop() -> None:
        while not stop.is_set():
            try:
                action()
            except Unavailable:
                pass  # the database layer has logged it
            except Exception:
                logger.exception("%s failed", thread.name)
            stop.wait(seconds)

    thread = threading.Thread(target=loop, name=getattr(action, "__name__", None), daemon=True)
    thread.start()
    return thread
