"""Queues the routes that use the database, so that they leave connections and the interpreter to logging."""

from contextlib import suppress
from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from calibrd.server.api.bodies import Bodies
from calibrd.server.api.routing import Destination
from calibrd.server.processes.lanes import Lane, Turn


class QueuedApplication:
    """Lets FastAPI answer a request when its turn comes. A turn ends as the answer begins."""

    def __init__(self, application: ASGIApp, bodies: Bodies) -> None:
        self._application = application
        self._bodies = bodies
        self._reading = Lane("read", width=4, share=2, uses_database=True)
        self._changing = Lane("change", width=4, share=2, uses_database=True)

    async def answer(self, destination: Destination, scope: Scope, body: bytes, receive: Receive, send: Send) -> int:
        """Gives the answer's status. `body` has been read already, so `receive` has only a disconnection to tell."""
        unread = [{"type": "http.request", "body": body}]
        status = int(HTTPStatus.INTERNAL_SERVER_ERROR)
        turn = await self._wait(destination, Request(scope, receive)) if destination.uses_database else None

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        async def watch(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
                if turn:
                    turn.end(scope.get("problem"))
            await (self._bodies.send_piece(message, send) if message.get("more_body") else send(message))

        try:
            # FastAPI has answered, through the handler for `Exception`, before it raises.
            with suppress(Exception):
                await self._application(scope, replay, watch)
        finally:
            if turn:
                turn.end()
        return status

    async def _wait(self, destination: Destination, request: Request) -> Turn:
        """Changes share by calibrator and reads by route, so neither a held lock nor a slow query takes a lane."""
        if destination.method != "GET":
            return await self._changing.wait(destination.calibrator)
        turn = await self._reading.wait(destination.template)
        if await request.is_disconnected():
            turn.end()
            raise ClientDisconnect
        return turn
