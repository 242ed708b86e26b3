"""The base of all that runs an algorithm on a stream, and how that is saved."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import real, seed_or_none, whole
from hedgecast.saving import Saveable, require, stored_array
from hedgecast.stream.algorithm import Algorithm
from hedgecast.stream.hiding import IdSet
from hedgecast.stream.pending import Rows
from hedgecast.stream.settling import AT_ONCE, UNKNOWN
from hedgecast.stream.stream import Stream

COUNTS = ("issued", "n_open", "expired", "most_open", "sum_open")
BLANK = -1
COLUMNS = ("ids", "issued_at", "known_at", "outcomes", "memos", "settle_at")


class Streaming(Saveable):
    """An `algorithm` on a `stream`: a forecaster, or a live time-out. A ledger can keep any of them."""

    algorithm: Algorithm
    stream: Stream
    seed: int | None

    @property
    @abstractmethod
    def amount_columns(self) -> tuple[str, ...]:
        """Internal. The columns that give a row's own costs."""

    @abstractmethod
    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        """Internal. Those columns of a frame or a mapping, checked and lined up with `like`. None if there are none."""

    def amounts_for(self, forecasts: Floats, amounts: Floats | None) -> Floats | None:
        """Internal. Each row's action, if that is a number."""
        return None

    def reseed(self, seed: int | None) -> None:
        """Internal. Take other draws from here on."""
        vars(self)["seed"] = seed_or_none(seed)
        self.stream.draws = self.algorithm.draws_from(seed)

    def dump_state(self) -> dict[str, Any]:
        return _dump(self.stream)

    def restore_state(self, state: dict[str, Any]) -> None:
        _restore(self.stream, state)


def _dump(stream: Stream) -> dict[str, Any]:
    """The state of a stream and of its algorithm, as plain values and arrays."""
    rows = Rows.of_entries(sorted(stream.memory.entries.items()), stream.algorithm)
    # Its time says whether an outcome has come, so any number can fill the place of one that has not.
    outcomes: Any = np.where(rows.outcome == UNKNOWN, BLANK, rows.outcome).astype(stream.algorithm.kind.outcome_type)
    counts = {name: getattr(stream.counts, name) for name in (*COUNTS, "voided", "set_aside")}
    own: dict[str, Any] = {
        "entropy": str(stream.draws.entropy),
        "clock": stream.clock.dump(),
        "caught_up_to": float(stream.caught_up_to) if stream.caught_up_to > -math.inf else None,
        "book": counts | dict(zip(COLUMNS, rows.columns(), strict=True)) | {"outcomes": outcomes},
    }
    if stream.watch.is_on:
        own["watch"] = stream.watch.dump()
    if stream.memory.notes_silence:
        own["taken_for_silent"] = np.trim_zeros(stream.memory.taken_for_silent.words, "b")
    if stream.algorithm.choice_at:
        own["hidden"] = {"count": stream.counts.hidden, "ids": stream.hidden.words}
    return own | stream.algorithm.dump(stream.counts)


def _restore(stream: Stream, saved: dict[str, Any]) -> None:
    """Take back what `_dump` gave, into a new stream."""
    counts = stream.counts
    for name in COUNTS:
        setattr(counts, name, whole(saved["book"][name], name, 0, 2**62))
    counts.voided = whole(saved["book"]["voided"], "voided", 0, counts.issued)
    counts.set_aside = whole(saved["book"]["set_aside"], "set_aside", 0, counts.issued)
    if stream.algorithm.choice_at:
        counts.hidden = whole(saved["hidden"]["count"], "hidden", 0, counts.issued)
        stream.hidden = IdSet(stored_array(saved["hidden"], "ids", (None,), dtype=np.int64))
    lost = counts.expired * (stream.settling.silence == UNKNOWN)
    counts.dropped = counts.voided + counts.hidden + counts.set_aside + lost
    stream.algorithm.restore(saved, counts)
    stream.draws = stream.algorithm.draws_from(whole(int(saved["entropy"]), "entropy"))
    stream.clock.restore(saved["clock"])
    require(stream.clock.unit != "rows" or stream.clock.now < counts.issued, "its clock is ahead")
    stream.caught_up_to = -math.inf if saved["caught_up_to"] is None else real(saved["caught_up_to"], "caught_up_to")
    if stream.watch.is_on:
        stream.watch.restore(saved["watch"], counts.n_open)
    if stream.memory.notes_silence:
        stream.memory.taken_for_silent = IdSet(stored_array(saved, "taken_for_silent", (None,), dtype=np.int64))
    rows = _open_rows(stream, saved["book"])
    stream.memory.keep(rows, stream.due_times(rows))


def _open_rows(stream: Stream, saved: dict[str, Any]) -> Rows:
    counts = stream.counts
    algorithm = stream.algorithm
    ids = stored_array(saved, "ids", (None,), 0, counts.issued - 1, np.int64)
    issued = stored_array(saved, "issued_at", ids.shape)
    known = stored_array(saved, "known_at", ids.shape, AT_ONCE, np.inf)
    kind = algorithm.kind
    outcomes = stored_array(saved, "outcomes", ids.shape, -np.inf, np.inf, kind.outcome_type)
    is_sound = np.where(np.isposinf(known), outcomes == BLANK, (outcomes >= kind.lowest) & (outcomes <= kind.highest))
    settle_at = np.asarray(saved["settle_at"], np.float64)
    require(
        (np.diff(ids) > 0).all()
        and len(ids) <= counts.n_open <= counts.issued - counts.expired
        and is_sound.all()
        and ((known >= issued) | (known == AT_ONCE)).all()
        and settle_at.shape == ids.shape
        and not (np.isinf(settle_at) | (settle_at < issued)).any(),
        "its open forecasts contradict its counts",
    )
    records = stored_array(saved, "memos", (len(ids), algorithm.record_width), *algorithm.record_range())
    return Rows(ids, issued, known, np.where(np.isposinf(known), UNKNOWN, outcomes), records, settle_at)
