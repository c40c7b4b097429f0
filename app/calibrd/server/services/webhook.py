"""Tells the operator's address of alarms, promotions, rollbacks and failed refits.

Any process that has the address sends. What is yet to be delivered is kept in the database, so it outlasts restarts.
Requests are signed as https://www.standardwebhooks.com specifies.
"""

import asyncio
import html
import logging
import threading

import httpx
import orjson
import standardwebhooks

from calibrd import __version__
from calibrd.clock import now_ms, to_datetime
from calibrd.data.times import parse_time
from calibrd.server.db.dialects import database_time
from calibrd.server.db.engine import Database
from calibrd.server.processes.repeat import repeat
from calibrd.server.schemas.events import Event
from calibrd.server.settings import Settings
from calibrd.server.store import deliveries

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_TIMEOUT_SECONDS = 10  # so that three attempts which time out, and their pauses, still fit in a minute


def start_webhook(settings: Settings, database: Database, stop: threading.Event) -> None:
    """Call it before the process makes any change, as the first call ever marks where deliveries begin."""
    if settings.webhook_url is not None:
        with database.write() as connection:
            deliveries.begin_following(connection)
        repeat(Webhook(settings.webhook_url, settings.webhook_secret, database).deliver_due, _POLL_SECONDS, stop)


class Webhook:
    def __init__(self, url: str, secret: str | None, database: Database) -> None:
        self._url = url
        self._signer = None if secret is None else standardwebhooks.Webhook(secret)
        self._trusted = httpx.create_ssl_context()
        self._database = database

    def deliver_due(self) -> None:
        while True:
            with self._database.read() as connection:  # so that an idle sender takes no turn at writing
                if not deliveries.has_work(connection, database_time(connection)):
                    return
            with self._database.write() as connection:
                event = deliveries.claim(connection, database_time(connection))
            if event is None:
                return
            failure = asyncio.run(self._post(event))
            with self._database.write() as connection:
                if failure is None:
                    deliveries.forget(connection, event.id)
                elif deliveries.postpone(connection, event.id, database_time(connection)):
                    logger.warning("The webhook failed for event %d (%s); it will be tried again", event.id, failure)
                else:
                    logger.error("The webhook failed for event %d (%s), which is now given up", event.id, failure)

    async def _post(self, event: Event) -> str | None:
        """What went wrong, if anything. It never holds the address, which is a secret in Slack's case.

        Asynchronous for the sake of one deadline over all of it: a receiver that drips bytes meets no timeout of httpx.
        """
        body = orjson.dumps(event.model_dump() | {"text": slack_text(event), "mrkdwn": False}).decode()
        headers = {
            "content-type": "application/json",
            "user-agent": f"calibrd/{__version__}",
            **self._identify(event, body),
        }
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                httpx.AsyncClient(verify=self._trusted, timeout=None, follow_redirects=False) as client,
                client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                return None if response.is_success else f"status {response.status_code}"
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            return type(error).__name__

    def _identify(self, event: Event, body: str) -> dict[str, str]:
        # With its time, the id also tells apart the events of installations that share a receiver.
        message_id, now = f"evt_{event.id}_{parse_time(event.time, 'time')}", now_ms()
        headers = {"webhook-id": message_id, "webhook-timestamp": str(now // 1000)}
        if self._signer is not None:
            headers["webhook-signature"] = self._signer.sign(message_id, to_datetime(now), body)
        return headers


def slack_text(event: Event) -> str:
    """A message that stands alone. Slack takes <…> for links and mentions, unless &, < and > are escaped."""
    actor = f" By {event.actor}." if event.actor else ""
    reason = f" Reason: {event.reason}" if event.reason else ""
    return html.escape(f"{event.name}: {event.text}{actor}{reason}", quote=False)
