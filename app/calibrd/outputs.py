"""Writing a file so that a failure spoils nothing."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the path's place only once it is whole. A reader sees the old file or the new, never a part."""
    target = Path(path)
    if target.exists() and not target.is_file():  # a pipe or a device, such as /dev/stdout
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
        partial.replace(target)
    except OSError as error:
        error.filename = os.fspath(path)  # and not the temporary name
        raise
    finally:
        partial.unlink(missing_ok=True)
