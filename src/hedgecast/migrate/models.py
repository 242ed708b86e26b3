"""Saved objects of earlier formats. Each is brought into today's form, and then loaded and checked as any other."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from hedgecast.decide.rent_or_buy import live_kernels
from hedgecast.decide.rent_or_buy.learned import RentOrBuy
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.decide.rent_or_buy.terms import MOST
from hedgecast.decide.triage.queue import TriageQueue
from hedgecast.inputs.options import choice, whole
from hedgecast.measure import batch_bets, changes, grids
from hedgecast.measure.monitor import Monitor
from hedgecast.measure.summary import Summary
from hedgecast.migrate import recalibrators
from hedgecast.migrate.records import upgraded
from hedgecast.online.multiclass import MulticlassRecalibrator
from hedgecast.online.recalibrator import Recalibrator
from hedgecast.saving import Saveable, stored_array
from hedgecast.stream.clock import Clock
from hedgecast.stream.pending import OpenRow, Rows
from hedgecast.stream.settling import NO_TIME, UNKNOWN
from hedgecast.stream.streaming import Streaming

State: TypeAlias = dict[str, Any]


def restore(obj: Saveable, state: State) -> None:
    """`restore_state`, for what an earlier release saved."""
    own = next((_RESTORE[kind] for kind in type(obj).__mro__ if kind in _RESTORE), type(obj).restore_state)
    own(obj, state)


def _as_stream(obj: Streaming, state: State) -> State:
    """Format 1 was always up to date, and had no settling times. The watch came in format 4."""
    book = {"voided": 0, "set_aside": 0, "settle_at": np.full(len(state["book"]["ids"]), NO_TIME)} | state["book"]
    book["memos"] = upgraded(obj.algorithm, stored_array(book, "memos", (None, None), -np.inf, np.inf))
    missing = {"caught_up_to": state["clock"]["now"], "taken_for_silent": np.empty(0, np.int64)}
    if obj.stream.watch.is_on:
        missing["watch"] = obj.stream.watch.dump() | {"is_upgraded": True}
    return missing | state | {"book": book}


def _streaming(obj: Streaming, state: State) -> None:
    obj.restore_state(_as_stream(obj, state))


def _recalibrator(obj: Recalibrator, state: State) -> None:
    obj.learn_from_costs([])  # Their columns became features in format 4.
    obj.restore_state(recalibrators.as_binary(obj.algorithm, _as_stream(obj, state)))
    recalibrators.finish_binary(obj.algorithm, obj.stream.counts, state)


def _multiclass(obj: MulticlassRecalibrator, state: State) -> None:
    obj.learn_from_costs([])
    obj.restore_state(recalibrators.as_multiclass(obj.algorithm, _as_stream(obj, state)))
    recalibrators.finish_multiclass(obj.algorithm, obj.stream.counts, state)


def _time_out(rule: LiveRentOrBuy, state: State) -> None:
    """Format 2 has no stream, but the single rows that are `open`, and the replayed results that are `waiting`."""
    if "waiting" not in state:
        _streaming(rule, state)
        return
    stream: Any = rule.stream
    rule.algorithm.restore(state, stream.counts)
    stream.draws.salt = whole(state["salt"], "salt", 0, 2**32)
    stream.counts.issued = int(rule.algorithm.state.scalars[live_kernels.ISSUED])
    stream.clock.unit = choice(state["unit"], "unit", ("rows", "numbers", "dates"))
    last_id = stream.counts.issued - 1
    opened = stored_array(state, "open", (None, 3), 0, [last_id, rule.bins - 1, np.inf])
    waiting = stored_array(state, "waiting", (None, 5), [-MOST, 0, 0, 0, 0], [MOST, last_id, rule.bins - 1, MOST, 1])
    entries: list[tuple[int, OpenRow]] = []
    for key, place, buy_time in opened.tolist():
        entries.append((int(key), (0.0, math.inf, UNKNOWN, np.array([buy_time, 0, rule.break_even, place]), NO_TIME)))
    for known, key, place, time, has_ended in waiting.tolist():
        record = np.array([time * rule.break_even, 0, rule.break_even, place])
        duration = record[live_kernels.BUY_TIME] if has_ended else math.inf
        entries.append((int(key), (known, known, duration, record, NO_TIME)))
    rows = Rows.of_entries(entries, rule.algorithm)
    stream.memory.keep(rows, rows.known)
    stream.counts.n_open = len(stream.memory.entries)
    if stream.clock.unit == "numbers":  # It did not keep its time, which was no later than the first result's.
        stream.clock.now = rows.known.min(initial=0.0)


def _rent_or_buy(rule: RentOrBuy, state: State) -> None:
    """Format 1 did not keep how far its log could judge each buy time."""
    missing = {"judged_until": np.full(len(state["buy_times"]), np.inf)} if "buy_times" in state else {}
    rule.restore_state(missing | state)


def _queue(queue: TriageQueue, state: State) -> None:
    if "jobs" not in state:  # Format 1 has only ids and chances.
        stages = {"waiting": None, "aside": False, "opened": None}
        jobs = [[name, p, 1, 0, stage, high, 0] for stage, high in stages.items() for name, p in state[stage]]
        state = {"jobs": jobs, "idle_share": 1, "has_begun": False}
    if "clock" not in state:  # Formats 1 and 2 have a 0 for the time of a job that was never handed out.
        jobs = [
            [*start, stage, high, None if (stage, since) == ("waiting", 0) else since]
            for *start, stage, high, since in state["jobs"]
        ]
        state = state | {"jobs": jobs, "clock": Clock().dump()}
    queue.restore_state(state)


def _monitor(monitor: Monitor, state: State) -> None:
    """Format 1 bet on rows alone."""
    state = {"row_bets": state["rows"], "batches": monitor.dump_state()["batches"]} | state
    batches = state["batches"]
    bets = batches["bets"] if "changes" in batches["bets"] else _bets_of_format_2(batches["bets"])
    finding = batches["finding"] and {"gap": None} | batches["finding"]
    clock = "rows" if batches["clock"] in (None, "batches") else batches["clock"]
    monitor.restore_state(state | {"batches": batches | {"bets": bets, "finding": finding, "clock": clock}})


def _bets_of_format_2(state: State) -> State:
    """Its gamblers keep their wealth. Its open batch is given all the room that its variance allows."""
    count = batch_bets.FIRST_GROUP + len(state["labels"])
    old = stored_array(state, "sums", (count, batch_bets.COLUMNS))
    gamblers = stored_array(state, "gamblers", (3, count, len(batch_bets.STAKES)))
    residual, variance, opened_at = old.T[:3]
    rows = 4 * variance
    room = batch_bets.WORST_RATIO * variance
    sums = np.column_stack((residual, variance, rows, rows * opened_at, room, room, opened_at, old[:, -2:]))
    # Each series is taken to have been wrong since its gamblers' date, until its batches say otherwise.
    runs = changes.Changes(count).runs
    runs[changes.BEGAN] = gamblers[2].max(axis=1)[:, None]
    runs[changes.EVIDENCE] = 1.0
    return state | {"sums": sums, "gamblers": gamblers[:2].copy(), "changes": runs}


def _summary(summary: Summary, state: State) -> None:
    """Each format has brought more sketches. The order of the rows and each class's own summary came in format 4."""
    state = state if "options" in state else _summary_of_format_1(state)
    sketches = {name: state["sketches"].get(name, {}) for name in summary.dump_state()["sketches"]}
    summary.restore_state({"order": None, "apart": []} | state | {"sketches": sketches})


def _summary_of_format_1(state: State) -> State:
    """Its bins lack their last sum, which is filled in as if weights did not depend on the outcome."""
    found: State = {"options": [], "reference_loss": 0.0, "tied_weight": 0.0, "class_losses": None, "sketches": {}}
    for name in ("main", "classes", "groups"):
        bins = stored_array(state, name, (None, None, 4), 0)
        positive = bins[..., grids.POSITIVE]
        rate = positive / np.maximum(bins[..., grids.WEIGHT], np.maximum(positive, 1e-300))
        found[name] = np.concatenate((bins, (bins[..., grids.SQUARE] * rate)[..., None]), axis=-1)
    return state | found | {"class_labels": list(range(len(found["classes"])))}


_RESTORE: dict[type, Callable[[Any, State], None]] = {
    Recalibrator: _recalibrator,
    MulticlassRecalibrator: _multiclass,
    LiveRentOrBuy: _time_out,
    Streaming: _streaming,
    RentOrBuy: _rent_or_buy,
    TriageQueue: _queue,
    Monitor: _monitor,
    Summary: _summary,
}
