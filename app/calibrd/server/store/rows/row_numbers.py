"""The index from an id to its row's number, and the ids that were erased."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
import orjson
import sqlalchemy as sa

from calibrd.data.sample import Bools, Ints
from calibrd.server.db.dialects import Statement, json_array

UNKNOWN = 2**62  # in place of a number

# In order of id, so that each page of the index is visited once. SQLite's parser needs the `WHERE`.
_INSERT = (
    "INSERT INTO row_numbers (calibrator_id, id, number) SELECT :owner, value, :first + key FROM EACH(:ids) "
    "WHERE true ORDER BY value {} ON CONFLICT (calibrator_id, id) DO "
)
_CLAIM = Statement(_INSERT.format("") + "NOTHING", on_postgres=_INSERT.format('COLLATE "C"') + "NOTHING")
_MOVE = Statement("UPDATE row_numbers SET number = :number WHERE calibrator_id = :owner AND id = :id")
_NUMBER = f"coalesce((SELECT number FROM row_numbers WHERE calibrator_id = :owner AND id = e.value), {UNKNOWN})"
_FIND = Statement(
    f"SELECT json_group_array({_NUMBER}) FROM EACH(:ids) AS e",
    on_postgres=f"SELECT json_agg({_NUMBER})::text FROM EACH(:ids)",
)
_FORGET = Statement(
    "DELETE FROM row_numbers WHERE calibrator_id = :owner AND id IN (SELECT value FROM EACH(:ids))",
    on_postgres="DELETE FROM row_numbers WHERE calibrator_id = :owner "
    "AND id = ANY(ARRAY(SELECT value FROM EACH(:ids)))",
)
_ERASE = Statement("INSERT INTO erased_ids (calibrator_id, digest) VALUES (:owner, :digest) ON CONFLICT DO NOTHING")
_ERASED = Statement(
    "SELECT key FROM EACH(:digests) WHERE (SELECT true FROM erased_ids WHERE calibrator_id = :owner AND digest = value)"
)


def claim_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str], first: int) -> int:
    """Gives `first + i` to `ids[i]`, unless that has a number. Returns how many had none."""
    return int(_CLAIM.run(connection, owner=calibrator_id, ids=json_array(ids), first=first).rowcount)


def move_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str], numbers: Ints) -> None:
    pairs = zip(ids, numbers.tolist(), strict=True)
    _MOVE.run_for_each(connection, [{"owner": calibrator_id, "id": key, "number": number} for key, number in pairs])


def find_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str]) -> Ints:
    [text] = _FIND.run(connection, owner=calibrator_id, ids=json_array(ids)).fetchone()
    return np.array(orjson.loads(text or "[]"), np.int64)


def forget_numbers(connection: sa.Connection, calibrator_id: int, ids: Sequence[str]) -> None:
    _FORGET.run(connection, owner=calibrator_id, ids=json_array(ids))


def _digest(key: str) -> str:
    return blake2b(key.encode(), digest_size=16).hexdigest()


def mark_erased(connection: sa.Connection, calibrator_id: int, key: str) -> bool:
    """False if it was erased before."""
    return bool(_ERASE.run(connection, owner=calibrator_id, digest=_digest(key)).rowcount)


def find_erased(connection: sa.Connection, calibrator_id: int, ids: Sequence[str]) -> Bools:
    places = _ERASED.run(connection, owner=calibrator_id, digests=json_array(list(map(_digest, ids)))).fetchall()
    erased = np.zeros(len(ids), bool)
    erased[[place for (place,) in places]] = True
    return erased
