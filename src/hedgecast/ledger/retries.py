"""Telling a call that is sent again from another that happens to say the same of some rows.

A retry is the same call, and leaves no trace. Any other is put on record although it changes nothing, because its word
stands if the call that came before it is taken out.
"""

import hashlib
from typing import Any

import numpy as np

from hedgecast.ledger.database import Database
from hedgecast.ledger.keys import Keys


def digest_of(kind: str, keys: Keys, *columns: Any) -> int:
    """A whole number that stands for a call's inputs. A column is an array of numbers, or None."""
    digest = hashlib.blake2b("\0".join([kind, *keys.texts]).encode(), digest_size=7)
    for column in columns:
        digest.update(b"" if column is None else np.asarray(column, "<f8").tobytes())
    return int.from_bytes(digest.digest())


def is_retry(database: Database, digest: int) -> bool:
    """Whether a call with these inputs has been stored, and still counts."""
    return bool(database.batches_with("digest", digest))


def counted(repeated: int) -> dict[str, Any]:
    """The detail that tells of a call's repeated rows, if it has any."""
    return {"repeated": repeated} if repeated else {}
