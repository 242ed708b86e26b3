"""A log of forecasts in a table: scores, and perhaps outcomes, weights, groups and times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import SUM_TOLERANCE, Floats, Scale
from hedgecast.tables import fields
from hedgecast.tables.table import Batch, Field, Table


@dataclass(frozen=True)
class Columns:
    """Which columns hold what.

    Several `scores` are one for each class, unless they are rival `models`. Each of those has `per_model` columns,
    and with `gaps` they may be empty. `reference` has as many columns as `scores`.
    """

    scores: Sequence[str] = ()
    outcome: str | None = None
    scale: Scale = "probability"
    models: bool = False
    per_model: int = 1
    gaps: bool = False
    reference: Sequence[str] = ()
    positive: str | None = None
    negative: Sequence[str] = ()
    classes: Sequence[str] = ()
    weight: str | None = None
    by: Sequence[str] = ()
    cluster: str | None = None
    issued_at: str | None = None
    known_at: str | None = None

    @property
    def names(self) -> list[str]:
        """Every column that is read."""
        single = [self.outcome, self.weight, self.cluster, self.issued_at, self.known_at]
        return [*self.scores, *self.reference, *self.by, *(name for name in single if name is not None)]

    @property
    def width(self) -> int:
        """The number of columns in one forecast."""
        return self.per_model if self.models else len(self.scores)

    @property
    def class_names(self) -> Sequence[str]:
        """The outcome that each column of a forecast stands for. One column needs none."""
        return self.classes or (self.scores[: self.width] if self.width > 1 else ())


class Log:
    """Its batches hold `p`, `y` (-1 for no outcome yet), `reference`, `weight`, `groups`, `cluster` and the times.

    Where `issued_at` or `known_at` is given, rows come in time order, unless `in_order` is false. Equal times go by
    score, so that the file's order cannot matter; the outcome must not break ties, for that would show a forecaster
    the future.
    """

    def __init__(
        self, table: Table, columns: Columns, extra: dict[str, Field] | None = None, *, in_order: bool = True
    ) -> None:
        self.table = table
        self.columns = columns
        self.n_unresolved = 0
        self.cells = table.n_rows * len(columns.scores)
        self.dated = False
        self._check_columns()
        read = fields.probability if columns.scale == "probability" else fields.number
        self._fields = {f"p{i}": read(table, name, optional=columns.gaps) for i, name in enumerate(columns.scores)}
        self._fields |= {f"by{i}": fields.label(table, name) for i, name in enumerate(columns.by)} | (extra or {})
        first = "issued_at" if columns.issued_at else "known_at" if columns.known_at else None
        self._order = [first, *self._fields] if first and in_order else []
        self._fields |= {f"reference{i}": read(table, name) for i, name in enumerate(columns.reference)}
        if columns.outcome is not None:
            self._fields["y"] = self._outcome(columns.outcome)
        if columns.weight is not None:
            self._fields["weight"] = fields.number(table, columns.weight, 0)
        if columns.cluster is not None:
            self._fields["cluster"] = fields.cluster(table, columns.cluster)
        timed = {role: name for role in ("issued_at", "known_at") if (name := getattr(columns, role))}
        if timed:
            found, self.dated = fields.times(table, {name: name != columns.issued_at for name in timed.values()})
            self._fields |= {role: found[0 if role == "issued_at" else -1] for role in timed}

    def _check_columns(self) -> None:
        c = self.columns
        limits.within(len(c.scores), limits.CLASSES, "score columns", "give one for each class")
        if c.per_model == 1 and len({self.table.find(name) for name in c.scores}) < len(c.scores):
            raise InputError(f"a score column is given twice in {list(c.scores)}")
        if c.known_at and c.scores and not c.issued_at:
            raise InputError("--known-at needs --issued-at, the time of each forecast")
        if c.reference and len(c.reference) != len(c.scores):
            raise InputError(f"give one --reference for each --prob, not {len(c.reference)} for {len(c.scores)}")

    def _outcome(self, column: str) -> Field:
        c = self.columns
        if c.classes and c.scores and len(c.classes) != max(c.width, 2):
            raise InputError(f"--classes names {len(c.classes)} labels for {c.width} --prob columns")
        return fields.outcome(self.table, column, positive=c.positive, negative=c.negative, classes=c.class_names)

    def __iter__(self) -> Iterator[Batch]:
        c = self.columns
        for batch in self.table.batches(self._fields, self._order):
            for role, names in (("p", c.scores), ("reference", c.reference)):
                if parts := [batch.values.pop(f"{role}{i}") for i in range(len(names))]:
                    batch.values[role] = parts[0] if len(parts) == 1 and not c.models else np.column_stack(parts)
            self._check_rows(batch)
            if c.by:
                batch.values["groups"] = {name: batch.values.pop(f"by{i}") for i, name in enumerate(c.by)}
            if c.outcome is not None:
                self.n_unresolved += int(np.count_nonzero(batch["y"] < 0))
            yield batch
        if self.table.n_dropped == self.table.n_rows > 0:
            raise InputError(f"every row is bad. The first: {self.table.first_dropped}")

    def _check_rows(self, batch: Batch) -> None:
        c = self.columns
        faults = []
        if c.width > 1 and c.scale == "probability":
            for role, names in (("p", c.scores), ("reference", c.reference)):
                for first in range(0, len(names), c.width):
                    one = slice(first, first + c.width)
                    forecast = batch[role][:, one]
                    good = (np.abs(forecast.sum(axis=1) - 1) <= SUM_TOLERANCE + 1e-12) | np.isnan(forecast).all(axis=1)
                    faults.append((~good, names[first], f"the columns {list(names[one])} must sum to 1 in each row"))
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
        """All rows at once, for the jobs that need them together."""
        limits.within(
            self.table.n_rows * len(self._fields),
            limits.CELLS_IN_MEMORY,
            "cells",
            "this job needs them all at once, so use a sample",
        )
        return Batch.joined(list(self))
