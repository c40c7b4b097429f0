"""What the commands print, and how a failure becomes a plain message and an exit code."""

import codecs
import io
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import IO, Any, cast

from calibrd import display
from calibrd.errors import Problem, Unreachable

_QUIET_UPLOAD_BYTES = 16 * 2**20
# Problems with how the command was called, and not with what it sent.
_USAGE_CODES = ("usage", "bad_url", "bad_header", "bad_file")
# The service speaks of fields and query parameters, which are options here.
_PARAMETER = re.compile(r"`(\w+_column|positive_label|score_type|classes|weight_type)(?:=(\w+))?`")


class Exit(IntEnum):
    DONE = 0
    REFUSED = 1
    USAGE = 2
    UNAVAILABLE = 3
    DENIED = 4
    INTERRUPTED = 130


def run_reporting(action: Callable[[Namespace], int | None], arguments: Namespace) -> int:
    try:
        code = action(arguments)
        sys.stdout.flush()
    except Problem as problem:
        return _report(problem, arguments)
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.DONE
    except OSError as error:
        say(f"{error.filename or 'The file'}: {error.strerror}.")
        return Exit.USAGE
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    return code or Exit.DONE


def show(arguments: Namespace, answer: Any, paragraphs: Callable[[Any], Sequence[display.Paragraph]]) -> None:
    text = json.dumps(answer) if arguments.json else _with_options(display.as_text(paragraphs(answer)))
    sys.stdout.buffer.write(f"{text}\n".encode(sys.stdout.encoding, "backslashreplace"))


def say(message: str) -> None:
    print(f"calibrd: {display.printable(_with_options(message))}", file=sys.stderr)


def show_progress(sent: int, size: int) -> None:
    if size > _QUIET_UPLOAD_BYTES and sys.stderr.isatty():
        end = "\n" if sent == size else ""
        print(f"\rSent {sent / 1e6:,.0f} of {size / 1e6:,.0f} MB ({sent / size:.0%})", end=end, file=sys.stderr)


def output_of(arguments: Namespace) -> str | IO[bytes]:
    """The path that `--output` names, or else standard output."""
    if arguments.output not in (None, "-"):
        return str(arguments.output)
    return cast(IO[bytes], _Terminal()) if sys.stdout.isatty() else sys.stdout.buffer


class _Terminal(io.RawIOBase):
    """Standard output, where users' text in a streamed answer cannot move the cursor."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def write(self, data: Any) -> int:
        sys.stdout.write("\n".join(map(display.printable, self._decoder.decode(data).split("\n"))))
        return len(data)


def _report(problem: Problem, arguments: Namespace) -> Exit:
    if problem.code in _USAGE_CODES:
        say(problem.detail)
        return Exit.USAGE
    if getattr(arguments, "json", False) and not isinstance(problem, Unreachable):
        print(json.dumps(problem.document()))
    if problem.status in (401, 403):
        say(f"{problem.detail} The key is read from CALIBRD_KEY.")
        return Exit.DENIED
    say(problem.detail)
    return Exit.UNAVAILABLE if problem.status >= 500 or problem.status == 408 else Exit.REFUSED


def _with_options(message: str) -> str:
    return _PARAMETER.sub(lambda found: f"--{found[1].replace('_', '-')} {found[2] or ''}".rstrip(), message)
