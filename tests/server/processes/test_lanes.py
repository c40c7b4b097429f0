import asyncio

import pytest

from calibrd.errors import BadData, Unavailable
from calibrd.server.processes.lanes import Lane


async def has_to_wait(lane, key):
    waiting = asyncio.ensure_future(lane.wait(key))
    await asyncio.sleep(0)
    if waiting.done():
        waiting.result().end()
    return waiting.cancel()


def test_one_key_cannot_take_a_whole_lane_and_places_come_back():
    async def scenario():
        lane = Lane("test", width=3, share=2)
        turns = [await lane.wait("a"), await lane.wait("a")]
        assert await has_to_wait(lane, "a")
        assert not await has_to_wait(lane, "b")
        turns.append(await lane.wait("b"))
        assert await has_to_wait(lane, "c")
        for _ in range(2):  # ending a turn twice frees one place
            turns[0].end()
        await asyncio.sleep(0)
        turns.append(await lane.wait("a"))
        assert await has_to_wait(lane, "c")

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("uses_database", "error", "calls"),
    [
        (True, Unavailable("database_unavailable", ""), 1),
        (True, Unavailable("process_died", ""), 5),
        (True, BadData("bad_value", ""), 5),
        (False, Unavailable("database_unavailable", ""), 5),
    ],
)
def test_a_queue_waits_out_a_lost_database_only_once(uses_database, error, calls):
    made = []

    def fail():
        made.append(error)
        raise error

    async def scenario():
        lane = Lane("test", width=1, uses_database=uses_database)
        *failures, other = await asyncio.gather(
            *(lane.run("a", fail) for _ in range(5)), lane.run("b", int, "7"), return_exceptions=True
        )
        assert [failure.code for failure in failures] == [error.code] * 5
        assert (other, await lane.run("a", int, "8")) == (7, 8)
        lane.close()

    asyncio.run(scenario())
    assert len(made) == calls
