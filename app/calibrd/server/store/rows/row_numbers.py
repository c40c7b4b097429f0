"""The index from an id to its row's number, and the ids that were erased."""

from collections.abc import Sequence
from hashlib import blake2b

import orjson
import sqlalchemy as sa

from calibrd.data.sample import Ints
from calibrd.server.db.dialects import Statement, json_of

UNKNOWN = 2**62  # in place of a number

# In order of id, so that each page of the index is visited once. SQLite's parser needs the `WHERE`.
_INSERT = (
    "INSERT INTO row_numbers (calibrator_id, id, number) SELECT :owner, value, :first + key FROM EACH(:ids) "
    "WHERE true ORDER BY value {} ON CONFLICT (calibrator_id, id) DO "
)
_CLAIM = Statement(_INSERT.format("") + "NOTHING", on_postgres=_INSERT.format('COLLATE "C"') + "NOTHING")
_MOVE = Statement("UPDATE row_numbers SET number = :number WHERE calibrator_id = :owner AND id = :id")
_HAS_ID = "calibrator_id = :owner AND row_numbers.id = e.value"
_FIND = Statement(
    f"SELECT json_group_array(coalesce(number, {UNKNOWN})) FROM EACH(:ids) LEFT JOIN row_numbers ON {_HAS_ID}",
    # A join would leave the order, and whether to use the index, to the planner.
    on_postgres=f"SELECT json_agg(coalesce((SELECT number FROM row_numbers WHERE {_HAS_ID}), {UNKNOWN}))::text "
    "FROM EACH(:ids)",
)
_FORGET = Statement("DELETE FROM row_numbers WHERE calibrator_id = :owner AND id IN(:ids AS text)")
_ERASE = Statement("INSERT INTO erased_ids (calibrator_id, digest) VALUES (:owner, :digest) ON CONFLICT DO NOTHING")
_ERASED = Statement(
    "SELECT key FROM EACH(:digests) WHERE (SELECT true FROM erased_ids WHERE calibrator_id = :owner AND digest = value)"
)


def claim_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str], first: int) -> int:
    """Gives `first + i` to `ids[i]`, unless that has a number. Returns how many had none."""
    return _CLAIM.count(connection, owner=calibrator_id, ids=json_of(ids), first=first)


def move_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str], numbers: Ints) -> None:
    for key, number in zip(ids, numbers.tolist(), strict=True):
        _MOVE.send(connection, owner=calibrator_id, id=key, number=number)


def find_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str]) -> list[int]:
    [(text,)] = _FIND.fetch(connection, owner=calibrator_id, ids=json_of(ids))
    numbers: list[int] = orjson.loads(text or "[]")
    return numbers


def forget_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str]) -> None:
    _FORGET.send(connection, owner=calibrator_id, ids=json_of(ids))


def _digest(key: str) -> str:
    return blake2b(key.encode(), digest_size=16).hexdigest()


def mark_erased(connection: sa.Connection, calibrator_id: int, key: str) -> bool:
    """False if it was erased before."""
    return bool(_ERASE.count(connection, owner=calibrator_id, digest=_digest(key)))


def find_erased(connection: sa.Connection, calibrator_id: int, ids: Sequence[str]) -> list[int]:
    """The places of those that were erased."""
    places = _ERASED.fetch(connection, owner=calibrator_id, digests=json_of(list(map(_digest, ids))))
    return [place for (place,) in places]
