"""The client: a method for each route."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import date, timedelta
from http.client import HTTPMessage
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from calibrd.answers import Answer
from calibrd.client.requests import Progress, Requests, counting_once, fingerprint, path_of
from calibrd.client.transport import Body, Transport
from calibrd.errors import Conflict, TimedOut
from calibrd.formats.arguments import as_fields, as_json
from calibrd.formats.media import ARROW, CSV, FILE_FORMATS, JSON, PARQUET
from calibrd.outputs import replacing
from calibrd.report import Report

if TYPE_CHECKING:
    from calibrd.calibrator import Calibrator

Time = str | int | date  # ISO 8601, epoch milliseconds, a date or a datetime
Output = str | os.PathLike[str] | IO[bytes]

_COLUMNS = ("weights", "groups", "ids", "timestamps", "clusters", "excluded", "probabilities")
_SAID_IN_HEADERS = ("columns", "logged", "log_error", "unseen_groups")
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.02, 1.0


class Client:
    """A running calibrd service.

    Columns are lists, numpy arrays, or pandas and polars objects, and large ones travel as Arrow. In place of the
    columns, a method also takes one whole table: a file's path, or a data frame with a column called `score`,
    `probability` or `label`. Keywords such as `score_column="p"` then name other headers. Further keywords are the
    route's own fields, such as `weights`, `groups`, `model` or `reason`.

    Answers are dicts whose fields are also attributes. A refusal raises the `calibrd.Problem` that the library would.
    A 503 is retried where that cannot count anything twice. One client may be shared between threads, and
    used after a fork.

    Parameters
    ----------
    url : str, optional
        By default the variable CALIBRD_URL, or http://127.0.0.1:8000.
    key : str, optional
        By default the variable CALIBRD_KEY.
    timeout : float, optional
        Seconds to wait for an answer. There is no limit by default, as a large fit takes minutes.
    retries : int, default=4
        How many more times to try after a 503, with a pause that doubles from a second.
    progress : callable, optional
        Called with the bytes of a file that have been sent, and its size.

    Examples
    --------
    >>> import calibrd
    >>> client = calibrd.Client()
    >>> client.fit("spam", [0.1, 0.3, 0.35, 0.6, 0.8, 0.9], [0, 0, 1, 0, 1, 1]).live
    True
    >>> client.calibrate("spam", [0.2, 0.7], ids=["a", "b"]).probabilities.shape
    (2,)
    >>> client.label("spam", ["a", "b"], [0, 1]).matched
    2
    """

    def __init__(
        self,
        url: str | None = None,
        key: str | None = None,
        *,
        timeout: float | None = None,
        retries: int = 4,
        progress: Progress | None = None,
    ) -> None:
        self._transport = Transport(url, key, timeout, retries)
        self._requests = Requests(self._transport, progress)

    def __repr__(self) -> str:
        return f"Client({self._transport.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections."""
        self._transport.close()

    # Fitting and serving

    def fit(self, name: str, scores: Any, labels: Any = None, **fields: Any) -> Answer:
        """Fits a new version, creating the calibrator if need be. Keywords are those of `calibrd.fit`, and `promote`.

        The answer has `version`, `live`, `validation` and `warnings`.
        """
        return self._send(path_of(name, "fit"), {"scores": scores, "labels": labels}, fields, counting_once())

    def calibrate(self, name: str, scores: Any, **fields: Any) -> Answer:
        """Turns scores into `probabilities`, an array. With `ids` the rows are logged, unless they are a table's.

        The answer has `version` too and, where they apply, `predicted`, `confidence`, `decisions` and `sets`.
        """
        from calibrd.client.columns import read_calibrated

        if fields.get("ids") is not None:
            fields.setdefault("log", True)
        with self._batch({"scores": scores}, fields | {"name": name}) as body:
            accept = {"accept": ARROW if body.headers["content-type"] == ARROW else JSON}
            with self._transport.stream("POST", "/calibrate", None, body, accept) as response:
                return read_calibrated(response.read(), response.headers["content-type"])

    def calibrate_to(
        self, output: Output, name: str, scores: Any, *, format: Literal["csv", "json", "arrow"] = "csv", **fields: Any
    ) -> Answer:
        """As `calibrate`, but streams the rows to a path or a binary file, and gives what CSV has no place for."""
        if fields.get("ids") is not None:
            fields.setdefault("log", True)
        with self._batch({"scores": scores}, fields | {"name": name}) as body:
            headers = self._save(output, "POST", "/calibrate", {}, body, FILE_FORMATS[format])
        sent = {field: headers.get(f"calibrd-{field.replace('_', '-')}") for field in _SAID_IN_HEADERS}
        return Answer({field: json.loads(text) for field, text in sent.items() if text})

    def evaluate(self, probabilities: Any, labels: Any = None, **fields: Any) -> Report:
        """Judges probabilities against labels or, given a calibrator's `name`, its answers for scores.

        The answer is a report like that of `calibrd.evaluate`. Nothing is stored.
        """
        column = "scores" if fields.get("name") or fields.get("score_type") else "probabilities"
        return Report(self._send("/evaluate", {column: probabilities, "labels": labels}, fields))

    def compare(self, name: str, versions: Sequence[int], scores: Any = None, **fields: Any) -> Answer:
        """What would change from one version to another, on `scores` or on the rows stored from `start` to `end`."""
        return self._send(path_of(name, "compare"), {"scores": scores}, _with_window(fields) | {"versions": versions})

    def adjust(self, name: str, scores: Any = None, **fields: Any) -> Answer:
        """Makes a version for a new `prevalence` or `odds_ratio`, or one estimated from `scores` or stored rows."""
        return self._send(path_of(name, "adjust"), {"scores": scores}, _with_window(fields), idempotent=False)

    # Versions in process, and elsewhere

    def load(self, name: str, version: int | None = None, *, model: str | None = None) -> "Calibrator":
        """A version to predict with in process: by default the live one, or that of `model`."""
        from calibrd.library import load

        return load(self.export(name, "json", version, model=model, table=False).encode())

    def push(
        self, name: str, calibrator: "Calibrator", *, promote: str | None = None, reason: str | None = None
    ) -> Answer:
        """Makes a local fit a version, creating the calibrator if need be. It answers as `fit` does."""
        content = calibrator.export("json", table=False).encode()
        body = Body(lambda: content, {"content-type": JSON}, {"promote": promote, "reason": reason})
        return self._requests.send(path_of(name, "import"), body, idempotent=False)

    def export(self, name: str, format: str = "json", version: int | None = None, **query: Any) -> Any:
        """A version as `Calibrator.export` gives it: text for `json` and `sql`, and bytes for `onnx`."""
        path = path_of(name, "versions", version or "live", "export")
        content = self._requests.download(path, {"format": format, **query})
        return content if format == "onnx" else content.decode()

    def blob(self, name: str, version: int) -> bytes:
        """A version's joblib file, which `calibrd.load` opens."""
        return self._requests.download(path_of(name, "versions", version, "blob"))

    # Calibrators and their versions

    def calibrators(self) -> list[Answer]:
        """Every calibrator, by name."""
        return self._requests.read_all("/calibrators")

    def settings(self, name: str, **changes: Any) -> Answer:
        """A calibrator's signature, settings and live version, after any changes such as `label_delay="P3D"`.

        A duration may be a `timedelta`, and None clears `retention` or `seasonal`.
        """
        answer: Answer = self._requests.call(
            "PATCH" if changes else "GET", path_of(name), None, as_json(changes) or None
        )
        return answer

    def delete(self, name: str, *, reason: str | None = None) -> None:
        """Deletes a calibrator with its versions, rows, schedules and jobs. Its events stay."""
        self._delete(path_of(name), reason=reason)

    def versions(self, name: str) -> list[Answer]:
        """Every version, oldest first, with its held-out figures."""
        return self._requests.read_all(path_of(name, "versions"))

    def version(self, name: str, version: int) -> Answer:
        """One version as its fit answered, with its `curve`."""
        return self._get(path_of(name, "versions", version))

    def promote(self, name: str, version: int, **fields: Any) -> Answer:
        """Makes a version live; with `promote="model"`, for its own upstream model alone."""
        return self._post(path_of(name, "promote"), version=version, **fields)

    def rollback(
        self, name: str, *, from_version: int | None = None, model: str | None = None, reason: str | None = None
    ) -> Answer:
        """Goes back one step, to the version that was live before, and stops refits from promoting.

        It raises `Conflict` if `from_version`, by default the version that is live now, has meanwhile been replaced.
        """
        path = path_of(name, "rollback")
        # Naming the version keeps a retry from going back two steps.
        fields = {"from_version": from_version or _live_version(self.settings(name), model), "model": model}
        try:
            return self._post(path, **fields, reason=reason)
        except Conflict as conflict:
            state = self.settings(name) if conflict.code == "not_live" and from_version is None else None
            if state is None or not (state.held or any(entry.held for entry in state.models if entry.model == model)):
                raise
            return state  # an earlier try, whose answer was lost, has rolled back

    def models(self, name: str) -> list[Answer]:
        """The upstream models that have a live version."""
        return self._requests.read_all(path_of(name, "models"))

    def drop_model(self, name: str, model: str, *, reason: str | None = None) -> None:
        """Takes a retired upstream model out of service."""
        self._delete(path_of(name, "models", model), reason=reason)

    # Stored rows

    def label(self, name: str, ids: Any, labels: Any = None, **fields: Any) -> Answer:
        """Joins late labels to logged predictions, and counts them: `matched`, `waiting` and so on.

        A missing value in an array or a data frame is a label that has not come, and is skipped.
        """
        return self._send(path_of(name, "labels"), {"ids": ids, "labels": labels}, fields)

    def exclude(self, name: str, ids: Any) -> Answer:
        """Marks logged predictions whose outcome will never be known, such as payments that were blocked."""
        return self.label(name, ids, excluded=[True] * len(ids))

    def observe(
        self, name: str, scores: Any, labels: Any = None, *, idempotency_key: str | None = None, **fields: Any
    ) -> Answer:
        """Stores scores that already have labels, as one `batch`.

        Calls with one `idempotency_key` count once. A file's is by default its hash, so sending it again is safe.
        """
        with self._batch({"scores": scores, "labels": labels}, fields) as body:
            headers = counting_once(idempotency_key or fingerprint(body))
            return self._requests.send(path_of(name, "observations"), body, headers)

    def undo(self, name: str, batch: int, *, reason: str | None = None) -> None:
        """Takes back what an `observe` added or changed."""
        self._delete(path_of(name, "observations", batch), reason=reason)

    def prediction(self, name: str, id: str | int) -> Answer:
        """What was served for an id, and its label."""
        return self._get(path_of(name, "predictions"), id=id)

    def erase(self, name: str, id: str | int, *, reason: str | None = None) -> None:
        """Erases an id's prediction and label, so that no later write brings them back."""
        self._delete(path_of(name, "predictions"), id=id, reason=reason)

    def rows(
        self,
        name: str,
        output: Output,
        start: Time | None = None,
        end: Time | None = None,
        *,
        format: Literal["parquet", "csv", "arrow"] | None = None,
    ) -> None:
        """Streams stored rows to a path or a binary file. The format is by default the path's, or else Parquet."""
        suffix = Path(output).suffix.lower().removeprefix(".") if isinstance(output, str | os.PathLike) else ""
        media_type = FILE_FORMATS.get(format or suffix)
        accept = media_type if media_type in (CSV, ARROW) else PARQUET
        self._save(output, "GET", path_of(name, "rows"), {"from": start, "to": end}, None, accept)

    # Refits

    def refit(self, name: str, *, wait: bool = False, **fields: Any) -> Answer:
        """Queues a refit on the stored rows, and gives its job: once it has ended, if `wait` is true."""
        job = self._requests.call("POST", path_of(name, "refit"), None, as_fields(fields), idempotent=False).job
        return self.wait(job) if wait else self.job(job)

    def job(self, id: str) -> Answer:
        """A refit's `state` and, once that is `done`, its `outcome`, `reason` and `version`."""
        return self._get(f"/jobs/{quote(id, safe='')}")

    def wait(self, id: str, timeout: float | None = None) -> Answer:
        """A job once it is `done` or `failed`. It raises `TimedOut` after `timeout` seconds; the job goes on."""
        started, pause = time.monotonic(), _FIRST_POLL_SECONDS
        while (job := self.job(id)).state not in ("done", "failed"):
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimedOut(
                    "job_not_done", f"Job {id} is still {job.state} after {timeout:g} s. Is a worker running?"
                )
            time.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_POLL_SECONDS)
        return job

    def jobs(self, name: str, limit: int | None = 100) -> list[Answer]:
        """A calibrator's refits, newest first."""
        return self._requests.read_all(path_of(name, "jobs"), limit=limit)

    def schedule(self, name: str, cron: str | None = None, **fields: Any) -> Answer:
        """Sets when the calibrator is refitted, with `timezone` and a refit's fields. Without `cron`, reads that."""
        if cron is None:
            return self._get(path_of(name, "schedule"), **fields)
        answer: Answer = self._requests.call("PUT", path_of(name, "schedule"), None, as_fields(fields | {"cron": cron}))
        return answer

    def unschedule(self, name: str, *, model: str | None = None, reason: str | None = None) -> None:
        """Stops scheduled refits."""
        self._delete(path_of(name, "schedule"), model=model, reason=reason)

    # Watching

    def status(self, name: str | None = None, *, state: str | None = None) -> Any:
        """One calibrator's `state`, `alarm` and `reason` as of now. Without a name, a list of every calibrator's."""
        rows = self._requests.read_all("/status", {"name": name, "state": state})
        return rows if name is None else next(iter(rows), None)

    def report(self, name: str, start: Time | None = None, end: Time | None = None, **query: Any) -> Report:
        """Judges what was served against the labels that have come, by default over the last 30 days."""
        return Report(self._get("/evaluate", name=name, **{"from": start, "to": end}, **query))

    def series(
        self,
        name: str,
        start: Time | None = None,
        end: Time | None = None,
        step: str | timedelta | None = None,
        **query: Any,
    ) -> list[Answer]:
        """Figures over time, oldest first."""
        return self._requests.read_all(path_of(name, "series"), {"from": start, "to": end, "step": step, **query})

    def events(self, name: str | None = None, *, limit: int | None = None, **query: Any) -> list[Answer]:
        """What happened to one calibrator or to all, oldest first. It takes `after`, `type`, `start` and `end`."""
        return self._requests.read_all(path_of(name, "events") if name else "/events", _with_window(query), limit)

    # The service itself

    def methods(self) -> list[Answer]:
        """Every method, with its kinds, guarantees and options."""
        return self._requests.read_all("/methods")

    def risk_bound(self, **fields: Any) -> Answer:
        """Bounds the excess misclassification rate by the excess surrogate risk."""
        return self._post("/risk-bound", **fields)

    def health(self) -> Answer:
        """Answers if the process is alive."""
        return self._get("/healthz")

    def readiness(self) -> Answer:
        """Answers if the process can serve, and says whether its `database` is up."""
        return self._get("/readyz")

    def metrics(self) -> str:
        """The service's metrics, in Prometheus's text format."""
        return self._requests.download("/metrics").decode()

    def _get(self, path: str, /, **query: Any) -> Answer:
        answer: Answer = self._requests.call("GET", path, query)
        return answer

    def _post(self, path: str, /, **fields: Any) -> Answer:
        answer: Answer = self._requests.call("POST", path, None, as_fields(fields))
        return answer

    def _delete(self, path: str, /, **query: Any) -> None:
        self._requests.call("DELETE", path, query, idempotent=False)  # a second try would find nothing, and say 404

    def _batch(self, columns: dict[str, Any], fields: dict[str, Any]) -> AbstractContextManager[Body]:
        further = {name: fields.pop(name) for name in _COLUMNS if name in fields}
        return self._requests.batch(columns | further, fields)

    def _send(
        self,
        path: str,
        columns: dict[str, Any],
        fields: dict[str, Any],
        headers: dict[str, str] | None = None,
        *,
        idempotent: bool = True,
    ) -> Answer:
        with self._batch(columns, fields) as body:
            return self._requests.send(path, body, headers, idempotent=idempotent)

    def _save(
        self, output: Output, method: str, path: str, query: dict[str, Any], body: Body | None, accept: str
    ) -> HTTPMessage:
        """Gives the answer's headers."""
        with self._transport.stream(method, path, as_fields(query), body, {"accept": accept}) as response:
            with replacing(output) if isinstance(output, str | os.PathLike) else nullcontext(output) as file:
                file.writelines(response.pieces())
            return response.headers


def _live_version(state: Answer, model: str | None) -> int | None:
    version: int | None = next(
        (entry.live_version for entry in state.models if entry.model == model), state.live_version
    )
    return version


def _with_window(fields: dict[str, Any]) -> dict[str, Any]:
    """`from` is a keyword in Python, so a window's ends are called `start` and `end` here."""
    return {{"start": "from", "end": "to"}.get(name, name): value for name, value in fields.items()}
