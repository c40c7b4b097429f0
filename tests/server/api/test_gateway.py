import asyncio

import httpx

from calibrd.server.api.application import ROUTES
from calibrd.server.api.gateway import Gateway
from calibrd.server.db.engine import Database
from calibrd.server.migrate import migrate
from calibrd.server.services.runtime import Services
from calibrd.server.settings import Settings


def test_every_route_declares_who_may_call_it():
    assert [route.path for route in ROUTES if not hasattr(route.endpoint, "policy")] == []


def test_scores_and_plain_labels_reach_their_routes_without_fastapi(sqlite_url):
    async def teapot(_scope, _receive, send):
        await send({"type": "http.response.start", "status": 418, "headers": []})
        await send({"type": "http.response.body"})

    async def statuses(gateway):
        labels = {"ids": ["a"], "labels": [1]}
        requests = {
            "/calibrate": {"name": "absent", "scores": [0.5]},
            "/calibrators/absent/labels": labels,
            "/calibrators/absent/labels?id_column=key": labels,
            "/calibrators/-bad/labels": labels,
        }
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(gateway.handle), base_url="http://localhost"
        ) as client:
            return [(await client.post(path, json=body)).status_code for path, body in requests.items()]

    database = Database(sqlite_url)
    migrate(database)
    services = Services(Settings(api_keys={}), database)
    assert asyncio.run(statuses(Gateway(services, teapot, ROUTES))) == [404, 404, 418, 418]
    services.close()
    database.close()
