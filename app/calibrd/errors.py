"""Every error that a caller can meet. Each becomes an RFC 9457 problem document."""

from http import HTTPStatus
from typing import ClassVar


class Problem(Exception):
    """`detail` says what was received and what would work. `row` counts from 0."""

    status: ClassVar[int] = 500

    def __init__(self, code: str, detail: str, field: str | None = None, row: int | None = None) -> None:
        super().__init__(code, detail, field, row)  # these make it picklable, so it can leave a child process
        self.code = code
        self.detail = detail
        self.field = field
        self.row = row

    def __str__(self) -> str:
        return self.detail

    def document(self) -> dict[str, str | int]:
        place = {key: value for key, value in (("field", self.field), ("row", self.row)) if value is not None}
        title = HTTPStatus(self.status).phrase
        return {"status": self.status, "title": title, "detail": self.detail, "code": self.code, **place}


class Unauthorized(Problem):
    status = 401


class Forbidden(Problem):
    status = 403


class NotFound(Problem):
    status = 404


class MethodNotAllowed(Problem):
    status = 405


class TimedOut(Problem):
    status = 408


class Conflict(Problem):
    status = 409


class TooLarge(Problem):
    status = 413


class UnknownFormat(Problem):
    status = 415


class BadData(Problem, ValueError):
    status = 422


class Unavailable(Problem):
    status = 503


def internal_error() -> Problem:
    return Problem("internal_error", "The service failed at something that should work. Its log has the cause.")


def out_of_memory() -> Unavailable:
    return Unavailable("out_of_memory", "The work ran out of memory, and nothing was changed. Retry, or send less.")
