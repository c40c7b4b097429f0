"""The kinds of column that the tables share."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Integer, Text

metadata = sa.MetaData()

Serial = BigInteger().with_variant(Integer, "sqlite")
Key = Text().with_variant(Text(collation="C"), "postgresql")  # byte order: faster, and the same on both databases


def required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def owner(*, primary_key: bool = False) -> Column[int]:
    key = sa.ForeignKey("calibrators.id", ondelete="CASCADE")
    return Column("calibrator_id", Integer, key, primary_key=primary_key, nullable=False, index=not primary_key)
