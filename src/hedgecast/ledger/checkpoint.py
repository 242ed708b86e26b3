"""The learner as it stood at the last forecast that has been pruned. Relearning goes on from there."""

from typing import NamedTuple, Self

import numpy as np

from hedgecast.inputs.arrays import Ints
from hedgecast.ledger import journal
from hedgecast.ledger.database import Database
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.schema import OpenRows, Rulings, StoredRows
from hedgecast.stream.pending import PendingInMemory
from hedgecast.stream.settling import VOID, is_held

PREFIX = "checkpoint "  # Of its saved texts.
NUMBERS = ("deadline", "issued_at", "known_at", "outcome", "settle_at")  # In an `at_checkpoint`, before the memo.
PAGE_ROWS = 50_000


class Checkpoint(NamedTuple):
    """It has seen the forecasts up to `last_id`, and so the batches up to `last_batch`.

    It has the settings that the rebuild `choice` gave, and was made by the pruning in `batch`.
    """

    last_id: int
    last_batch: int
    choice: int
    batch: int

    @classmethod
    def of(cls, database: Database) -> Self | None:
        """A ledger's, if it has been pruned."""
        prunings = journal.entries(database, "prune")
        return cls._make([*prunings[-1].details["checkpoint"], prunings[-1].batch]) if prunings else None

    def learner(self, database: Database) -> Learner:
        """Without its open forecasts."""
        return Learner.loaded(database, PREFIX)

    def reopen(self, database: Database) -> Ints:
        """Make its open forecasts the ledger's, which must have none, and return their ids."""
        stored = database.having("at_checkpoint", self.last_id, "id", "at_checkpoint")
        if stored:
            database.insert(_as_open(stored))
            database.put_rulings(Rulings.of(id=stored.id, expired=np.zeros(len(stored), bool)))
        return stored.id


def open_forecasts_in(database: Database) -> StoredRows:
    """The `id` of each saved open forecast, and its cell for `at_checkpoint`."""
    ids: list[int] = []
    cells: list[bytes] = []
    for page in database.whole_table(OpenRows, PAGE_ROWS):
        numbers = np.column_stack([getattr(page, name) for name in NUMBERS]).astype("<f8")
        ids += page.cells["id"]
        cells += [own.tobytes() + memo for own, memo in zip(numbers, page.cells["memo"], strict=True)]
    return StoredRows({"id": ids, "at_checkpoint": cells})


def close_as_void(learner: Learner, stored: StoredRows) -> None:
    """For a checkpoint's learner: close these of its open forecasts, so that it no longer needs their rows."""
    stream = learner.stream
    rows = learner.pending.checked(_as_open(stored))
    stream.watch.take_back(int(np.count_nonzero(is_held(rows.known))))
    rows.outcome[:] = VOID
    rows.known[:] = stream.caught_up_to
    pending = PendingInMemory()
    pending.keep(rows, stream.due_times(rows))
    stream.catch_up(stream.caught_up_to, pending, is_all=False)
    learner.notes.skipped += len(rows)
    learner.notes.surplus += len(rows)


def _as_open(stored: StoredRows) -> OpenRows:
    cells = [cell or b"" for cell in stored.at_checkpoint]
    size = 8 * len(NUMBERS)
    numbers = np.frombuffer(b"".join(cell[:size] for cell in cells), "<f8").reshape(len(cells), -1)
    columns = dict(zip(NUMBERS, numbers.T, strict=True))
    return OpenRows.of(id=stored.id, **columns) | OpenRows({"memo": [cell[size:] for cell in cells]})
