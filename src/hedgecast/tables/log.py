"""A log of forecasts in a table: scores, and perhaps outcomes, weights, groups and times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import SUM_TOLERANCE, Floats, Scale
from hedgecast.tables import fields
from hedgecast.tables.table import Batch, Field, Table


@dataclass(frozen=True)
class Columns:
    """Which columns hold what. Several `scores` are one for each class, unless they are rival `models`."""

    scores: Sequence[str] = ()
    outcome: str | None = None
    scale: Scale = "probability"
    models: bool = False
    positive: str | None = None
    negative: Sequence[str] = ()
    classes: Sequence[str] = ()
    weight: str | None = None
    by: Sequence[str] = ()
    issued_at: str | None = None
    known_at: str | None = None

    @property
    def names(self) -> list[str]:
        named = [*self.scores, self.outcome, self.weight, *self.by, self.issued_at, self.known_at]
        return [name for name in named if name is not None]


class Log:
    """Its batches hold `p`, `y` (-1 for no outcome yet), `weight`, `groups`, `issued_at` and `known_at`.

    Where times are given, rows come in time order. Equal times go by score, so that the file's order cannot
    matter; the outcome must not break ties, for that would show a forecaster the future.
    """

    def __init__(self, table: Table, columns: Columns, extra: dict[str, Field] | None = None) -> None:
        self.table, self.columns = table, columns
        self.n_unresolved = 0
        self.cells = table.n_rows * len(columns.scores)
        self.dated = False
        limits.within(len(columns.scores), limits.CLASSES, "score columns", "give one a class")
        if len({table.find(name) for name in columns.scores}) < len(columns.scores):
            raise InputError(f"a score column is given twice in {list(columns.scores)}")
        if columns.known_at and columns.scores and not columns.issued_at:
            raise InputError("--known-at needs --issued-at, the time of each forecast")
        read = fields.probability if columns.scale == "probability" else fields.number
        self._fields = {f"p{i}": read(table, name) for i, name in enumerate(columns.scores)}
        self._scores = list(self._fields)
        self._fields |= {f"by{i}": fields.label(table, name) for i, name in enumerate(columns.by)} | (extra or {})
        first = "issued_at" if columns.issued_at else "known_at" if columns.known_at else None
        self._order = [first, *self._fields] if first else []
        if columns.outcome is not None:
            self._fields["y"] = self._outcome(columns.outcome)
        if columns.weight is not None:
            self._fields["weight"] = fields.number(table, columns.weight, 0)
        timed = {role: name for role in ("issued_at", "known_at") if (name := getattr(columns, role))}
        if timed:
            found, self.dated = fields.times(table, {name: name != columns.issued_at for name in timed.values()})
            self._fields |= {role: found[0 if role == "issued_at" else -1] for role in timed}

    def _outcome(self, column: str) -> Field:
        c = self.columns
        several = len(c.scores) > 1 and not c.models
        if c.classes and c.scores and len(c.classes) != (len(c.scores) if several else 2):
            raise InputError(f"--classes names {len(c.classes)} labels for {len(c.scores)} --prob columns")
        classes = c.classes or (c.scores if several else ())
        return fields.outcome(self.table, column, positive=c.positive, negative=c.negative, classes=classes)

    def __iter__(self) -> Iterator[Batch]:
        for batch in self.table.batches(self._fields, self._order):
            if self._scores:
                scores = [batch.values.pop(name) for name in self._scores]
                batch.values["p"] = (
                    scores[0] if len(scores) == 1 and not self.columns.models else np.column_stack(scores)
                )
            self._check_rows(batch)
            if self.columns.by:
                batch.values["groups"] = {name: batch.values.pop(f"by{i}") for i, name in enumerate(self.columns.by)}
            if self.columns.outcome is not None:
                self.n_unresolved += int(np.count_nonzero(batch["y"] < 0))
            yield batch
        if self.table.n_dropped == self.table.n_rows > 0:
            raise InputError(f"every row is bad. The first: {self.table.first_dropped}")

    def _check_rows(self, batch: Batch) -> None:
        c, faults = self.columns, []
        if len(c.scores) > 1 and not c.models and c.scale == "probability":
            off = np.abs(batch["p"].sum(axis=1) - 1) > SUM_TOLERANCE + 1e-12
            faults.append((off, c.scores[0], f"the columns {list(c.scores)} must sum to 1 in each row"))
        if c.known_at is not None:
            answered = ~np.isnan(batch["known_at"]) if c.outcome is None else batch["y"] >= 0
            early = answered & ~(batch["known_at"] >= (batch["issued_at"] if c.issued_at else -np.inf))
            since = f", no earlier than {c.issued_at!r}" if c.issued_at else ""
            faults.append((early, c.known_at, f"an outcome needs a time{since}"))
        self.table.reject(batch, faults)

    def moments(self, seconds: Floats | None) -> np.ndarray | None:
        """A batch's times as the library takes them: dates or numbers, with an empty cell as never."""
        if seconds is None:
            return None
        never = np.isnan(seconds)
        if not self.dated:
            return np.where(never, np.inf, seconds)
        dates = np.round(np.where(never, 0, seconds) * 1e6).astype(np.int64).astype("datetime64[us]")
        return np.where(never, np.datetime64("NaT", "us"), dates)

    def whole(self) -> Batch:
        """All rows at once, for the jobs that need them together. Labels become arrays."""
        limits.within(
            self.table.n_rows * len(self._fields),
            limits.CELLS_IN_MEMORY,
            "cells",
            "this job needs them all at once, so use a sample",
        )
        batches = list(self)
        values = _joined([batch.values for batch in batches])
        return Batch(np.concatenate([b.rows for b in batches]), values, np.concatenate([b.dropped for b in batches]))


def _joined(parts: list[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {name: _joined([part[name] for part in parts]) for name in parts[0]}
    return np.concatenate([np.asarray(part) for part in parts])
