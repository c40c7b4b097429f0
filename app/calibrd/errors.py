"""Every error that a caller can meet. Each becomes an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, ClassVar


class Problem(Exception):
    """The base of every error that calibrd raises, in process or through the client.

    Attributes
    ----------
    code : str
        Stable, for programs, such as "out_of_range".
    detail : str
        What was received, and what would work.
    field : str or None
        The argument or column at fault, if it is one.
    row : int or None
        The first row at fault, counted from 0.
    status : int
        The HTTP status with which the service answers it.

    Examples
    --------
    >>> import calibrd
    >>> try:
    ...     calibrd.evaluate([0.2, float("nan")], [0, 1])
    ... except calibrd.Problem as problem:
    ...     print(problem.code, problem.field, problem.row)
    bad_number probabilities 1
    """

    status: ClassVar[int] = 500

    def __init__(self, code: str, detail: str, field: str | None = None, row: int | None = None) -> None:
        super().__init__(code, detail, field, row)  # these make it picklable, so it can leave a child process
        self.code = code
        self.detail = detail
        self.field = field
        self.row = row

    @staticmethod
    def from_document(status: int, document: Mapping[str, Any]) -> "Problem":
        """The error that the service raised, from its answer."""
        kind = next((kind for kind in Problem.__subclasses__() if kind.status == status), Problem)
        return kind(document["code"], document["detail"], document.get("field"), document.get("row"))

    def __str__(self) -> str:
        return self.detail

    def document(self) -> dict[str, str | int]:
        """The error as the service answers it."""
        place = {key: value for key, value in (("field", self.field), ("row", self.row)) if value is not None}
        title = HTTPStatus(self.status).phrase
        return {"status": self.status, "title": title, "detail": self.detail, "code": self.code, **place}


class Unauthorized(Problem):
    """The request has no valid key."""

    status = 401


class Forbidden(Problem):
    """The key's role, or a client without a key, may not do this."""

    status = 403


class NotFound(Problem):
    """There is no such calibrator, version, id, batch or job."""

    status = 404


class MethodNotAllowed(Problem):
    """The route does not take this HTTP method."""

    status = 405


class TimedOut(Problem):
    """The request stopped arriving."""

    status = 408


class Conflict(Problem):
    """The request disagrees with what is stored, such as a signature or the live version."""

    status = 409


class TooLarge(Problem):
    """The input is over a limit, which the message names."""

    status = 413


class UnknownFormat(Problem):
    """The body is in a format or an encoding that cannot be read."""

    status = 415


class BadData(Problem, ValueError):
    """The input cannot be used, and nothing was changed. It is also a `ValueError`.

    Examples
    --------
    >>> import calibrd
    >>> calibrd.fit([0.2, 0.7], [1, 1])
    Traceback (most recent call last):
    calibrd.errors.BadData: A fit needs more than one class, but got 2 positives and 0 negatives ...
    """

    status = 422


class Unavailable(Problem):
    """The service is overloaded or has lost its database. Trying again later may work."""

    status = 503


class Unreachable(Unavailable):
    """The client could not connect, lost its connection, or was answered by something other than calibrd."""


def internal_error() -> Problem:
    return Problem("internal_error", "The service failed at something that should work. Its log has the cause.")


def out_of_memory() -> Unavailable:
    return Unavailable("out_of_memory", "The work ran out of memory, and nothing was changed. Retry, or send less.")
