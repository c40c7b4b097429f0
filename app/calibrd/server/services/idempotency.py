"""The `Idempotency-Key` header, by which a retried request is told from a new one."""

import hashlib
from typing import NamedTuple, Self

from calibrd.data.batch import Upload
from calibrd.errors import Conflict


class Idempotency(NamedTuple):
    key: str
    digest: str  # of the request's query and body

    @classmethod
    def of(cls, key: str, upload: Upload) -> Self:
        digest = hashlib.sha256(f"{upload.query}\n".encode())
        digest.update(upload.body)
        return cls(key, digest.hexdigest())

    def check_same_request(self, earlier_digest: str, earlier_result: str) -> None:
        """`earlier_result` names what the key was first used for, such as "batch 3"."""
        if earlier_digest != self.digest:
            detail = f"This Idempotency-Key was used for {earlier_result}, with another body. Use a new key."
            raise Conflict("idempotency_conflict", detail, "Idempotency-Key")
