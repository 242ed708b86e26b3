"""One transaction's work: the forecaster's rounds, with its open forecasts kept in the file and not in memory."""

import json
import math
import sqlite3
import warnings
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import Unit, as_times
from hedgecast.ledger import store
from hedgecast.ledger.timing import Times, Timing
from hedgecast.measure.monitor import Monitor
from hedgecast.online.book import UNKNOWN, Rows, as_rows
from hedgecast.online.forecaster import Forecaster, horizon_after
from hedgecast.online.lags import FEWEST_OUTCOMES
from hedgecast.saving import dumps, loads

LISTED = "id IN (SELECT value FROM json_each(?))"
KINDS = {"forecaster": Forecaster, "before": Monitor, "after": Monitor}


@dataclass(frozen=True)
class Observed:
    """Of a batch of outcomes, how many were `new`, `repeated`, or `late`: stored, but after their forecast expired."""

    new: int
    repeated: int
    late: int


class State:
    """The saved objects, decoded again only when another writer has changed them."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        self.objects: dict[str, Any] = {}
        self._watched: dict[str, tuple[Monitor, int]] = {}  # Each monitor as last encoded, with its rows then.

    def read(self, database: sqlite3.Connection, path: Path) -> None:
        texts = dict(database.execute("SELECT name, json FROM state"))
        for name, kind in KINDS.items():
            if name not in self.texts or texts.get(name) != self.texts[name]:
                self.objects[name] = loads(texts.get(name, ""), f"the state in {path}")
                if not isinstance(self.objects[name], kind):
                    raise store.damaged(path, f"its {name} is something else")
        self.texts = texts

    def write(self, database: sqlite3.Connection) -> None:
        # A monitor changes only when it sees rows, and with many groups it is large.
        watched = {name: (self.objects[name], self.objects[name].rows) for name in ("before", "after")}
        fresh = [name for name in KINDS if name not in watched or watched[name] != self._watched.get(name)]
        texts = {name: dumps(self.objects[name]) if name in fresh else self.texts[name] for name in KINDS}
        self._watched = watched
        changed = [(name, text) for name, text in texts.items() if text != self.texts.get(name)]
        database.executemany("INSERT OR REPLACE INTO state VALUES (?, ?)", changed)
        self.texts = texts


class Session:
    def __init__(self, database: sqlite3.Connection, path: Path, state: State) -> None:
        self.database, self.path = database, path
        self.forecaster: Forecaster = state.objects["forecaster"]
        self.before: Monitor = state.objects["before"]
        self.after: Monitor = state.objects["after"]
        self.timing = Timing(database, self.forecaster)
        (last,) = database.execute("SELECT max(id) FROM forecasts").fetchone()
        if last not in (None, self.forecaster._book.issued - 1):
            raise store.damaged(path, "its forecasts and its state disagree")

    def forecast(self, keys: list[str], scores: Floats | None, memos: Floats, times: Times | None) -> Floats:
        """Issue a forecast for each new key, and give the stored one for each other."""
        f = self.forecaster
        given = [None] * len(keys) if scores is None else store.packed(scores)
        groups: list[Any] = f._labels_in(memos) or [None] * len(keys)
        forecasts = np.empty((len(keys), f._n_classes) if f._vector else len(keys))
        first = _first_places(keys)
        fresh = first == np.arange(len(keys))
        found = store.matching(self.database, keys, "f.score, f.groups, f.forecast")
        twins = [(i, given[first[i]], groups[first[i]], None) for i in np.flatnonzero(~fresh)]
        for i, score, labels, _ in found + twins:
            if (score, labels) != (given[i], groups[i]):
                what = "other groups" if score == given[i] else f"the score {store.unpacked([score])[0]}"
                raise InputError(f"key {keys[i]!r} was forecast already, with {what}. Nothing was changed")
        if found:
            places, _, _, stored = map(list, zip(*found, strict=True))
            forecasts[places], fresh[places] = store.unpacked(stored), False
        if len(new := np.flatnonzero(fresh)):
            columns = [column if fresh.all() else [column[i] for i in new] for column in (keys, given, groups)]
            forecasts[new] = self._issue(columns, memos[new], times and (times[0][new], times[1]))
        return forecasts[first]

    def _issue(self, columns: list[Any], memos: Floats, times: Times | None) -> Floats:
        f, count = self.forecaster, len(memos)
        ids = np.arange(f._book.issued, f._book.issued + count)
        issued, unit = self.timing.of_forecasts(times, count)
        horizon = horizon_after(issued[-1], unit)
        due, due_scores = self._load("o.deadline < ?", horizon)
        new = Rows(ids, issued, np.full(count, np.inf), np.full(count, UNKNOWN), memos)
        forecasts, rows, closed = f._play(new, unit, due)
        self.database.executemany(
            "INSERT INTO forecasts (id, key, score, groups, forecast, issued_at) VALUES (?, ?, ?, ?, ?, ?)",
            zip(ids.tolist(), *columns, store.packed(forecasts), issued.tolist(), strict=True),
        )
        left = rows.take(~closed)
        deadlines = repeat(None) if f._book.age is None else f._book.closing(left.issued, left.known)[0].tolist()
        self.database.executemany(
            "INSERT INTO open VALUES (?, ?, ?)", zip(left.id.tolist(), deadlines, store.packed(left.memo), strict=False)
        )
        own = slice(len(rows) - count - len(due), None)  # Any before these came with the forecaster, without keys.
        ended = np.flatnonzero(closed[own])
        scores = due_scores + columns[1]
        self._close(rows.take(own).take(ended), [scores[i] for i in ended])
        return forecasts

    def observe(self, keys: list[str], outcomes: Ints, times: Times | None) -> Observed:
        f, first = self.forecaster, _first_places(keys)
        found = store.matching(self.database, keys, f"f.id, coalesce(f.outcome, {UNKNOWN})")
        if len(found) < len(keys):
            missing = sorted(set(range(len(keys))) - {row[0] for row in found})
            others = f" and {len(missing) - 1:,} more" * (len(missing) > 1)
            raise InputError(f"{self.path} has no forecast for key {keys[missing[0]]!r}{others}. Nothing was changed")
        _, ids, stored = np.array(sorted(found), np.int64).T
        earlier = np.where(stored == UNKNOWN, outcomes[first], stored)
        if (conflict := earlier != outcomes).any():
            i = conflict.argmax()
            raise InputError(f"key {keys[i]!r} has the outcome {earlier[i]}, not {outcomes[i]}. Nothing was changed")
        new = np.flatnonzero((stored == UNKNOWN) & (first == np.arange(len(keys))))
        if not len(new):
            return Observed(0, len(keys), 0)
        known = self.timing.of_outcomes(times and (times[0][new], times[1]), len(new))
        self.database.executemany(
            "UPDATE forecasts SET outcome = ?, known_at = ? WHERE id = ?",
            zip(outcomes[new].tolist(), known.tolist(), ids[new].tolist(), strict=True),
        )
        rows, scores = self._load(f"o.{LISTED}", json.dumps(ids[new].tolist()))
        in_time = len(rows) - int(f._book.closing(rows.issued, rows.known)[1].sum())
        order = np.argsort(ids[new])
        as_given = np.argsort(order[np.searchsorted(ids[new], rows.id, sorter=order)])
        self._learn(rows.take(as_given[:0] if f._book.settles else as_given), [scores[i] for i in as_given])
        self._warn_of_bias(ids[new], len(new) > in_time and times is not None)
        return Observed(in_time, len(keys) - len(new), len(new) - in_time)

    def _warn_of_bias(self, ids: Ints, some_late: bool) -> None:
        book, (no, yes, *more) = self.forecaster._book, (count for count, _, _ in self.forecaster._lags.sums)
        if not more and not no and yes >= FEWEST_OUTCOMES and book.n_open + book.expired:
            warnings.warn(
                f"all {yes:,.0f} outcomes so far are yes, so the forecasts will climb. If silence means no, start a "
                "ledger with --settle-after AGE --on-expiry 0",
                stacklevel=1,
            )
        query = f"SELECT count(*) FROM forecasts WHERE {LISTED} AND expired AND known_at <= issued_at + ?"
        if some_late and (missed := self.database.execute(query, [json.dumps(ids.tolist()), book.age]).fetchone()[0]):
            warnings.warn(
                f"{missed:,} outcomes were known in time, but were reported after their forecasts had expired. "
                "Report outcomes before issuing later forecasts, or allow a greater age",
                stacklevel=1,
            )

    def advance(self, now: float, unit: Unit) -> None:
        self.timing.advance(now, unit)
        self._learn(as_rows([], self.forecaster._width), [])

    def _learn(self, arrived: Rows, scores: list[Any]) -> None:
        """Close these rows, and all whose deadline the clock has passed."""
        f, now = self.forecaster, self.forecaster._clock.now
        due, due_scores = self._load("o.deadline < ?", now)
        other = np.flatnonzero(~np.isin(due.id, arrived.id))
        rows = arrived + due.take(other)
        everything = as_rows(f._book.pop_due(now), f._width) + rows
        f._run(replace(everything, memo=everything.memo.copy()), len(everything), math.inf)
        self._close(rows, scores[: len(arrived)] + [due_scores[i] for i in other])

    def _load(self, condition: str, value: Any) -> tuple[Rows, list[Any]]:
        """Open forecasts by id, and their scores."""
        f = self.forecaster
        found = self.database.execute(
            f"SELECT o.id, issued_at, max(coalesce(known_at, 9e999), issued_at), coalesce(outcome, {UNKNOWN}), "
            f"memo, score FROM open AS o CROSS JOIN forecasts USING (id) WHERE {condition}",
            [value],
        ).fetchall()
        if not found:
            return as_rows([], f._width), []
        try:
            ids, issued, known, outcomes, memos, scores = zip(*sorted(found), strict=True)
            rows = Rows(
                np.array(ids), store.unpacked(issued), store.unpacked(known), np.array(outcomes), store.unpacked(memos)
            )
            low, high = f._memo_range()
            sound: Any = rows.memo.shape[1:] == low.shape and ((rows.memo >= low) & (rows.memo <= high)).all()
            sound = sound and np.isin(rows.outcome, range(UNKNOWN, f._n_classes)).all() and len(rows) <= f._book.n_open
        except (TypeError, ValueError):
            sound = False
        if not sound:
            raise store.damaged(self.path, "an open forecast is unsound")
        return rows, list(scores)

    def _close(self, rows: Rows, scores: list[Any]) -> None:
        """Record that rows have closed, and show their outcomes to the monitors."""
        f = self.forecaster
        closes_at, late = f._book.closing(rows.issued, rows.known)
        for statement, ids in (("DELETE FROM open", rows.id), ("UPDATE forecasts SET expired = 1", rows.id[late])):
            self.database.execute(f"{statement} WHERE {LISTED}", [json.dumps(ids.tolist())])
        lesson, order = np.where(late, f._book.silence, rows.outcome), np.argsort(closes_at, kind="stable")
        if len(order := order[lesson[order] != UNKNOWN]):
            # A batch is a day or, where time is counted in rows, all that one call closes.
            when = np.maximum(closes_at[order], rows.issued[order])
            times = as_times(np.full(len(when), when.max()) if f._clock.unit == "rows" else when, f._clock.unit)
            groups = f._groups_in(rows.memo[order])
            self.after.update_batch(lesson[order], f._forecasts_in(rows.memo[order]), groups=groups, times=times)
            if f.takes_score:
                given = store.unpacked(scores)[order]
                self.before.update_batch(lesson[order], given, groups=groups, times=times, scale=f.scale)


def _first_places(keys: list[str]) -> Ints:
    """Where each key first appears."""
    keys = [store.short_key(key) for key in keys] if ".0" in "".join(keys) else keys
    if len(set(keys)) == len(keys):
        return np.arange(len(keys))
    places: dict[str, int] = {}
    return np.array([places.setdefault(key, i) for i, key in enumerate(keys)])
