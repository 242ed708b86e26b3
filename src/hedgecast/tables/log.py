"""A log of forecasts in a table: scores, and perhaps outcomes, weights, groups and times."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import NO_CHANCE, RESCALING, WRITTEN, Bools, Floats, probabilities, summing_to_one
from hedgecast.inputs.matching import in_natural_order, in_order_of, in_words, own_words
from hedgecast.inputs.times import UNIX_TIMES
from hedgecast.inputs.trials import Trials
from hedgecast.tables import fields, outcomes
from hedgecast.tables.batches import Batch, Fault, Field
from hedgecast.tables.columns import Columns
from hedgecast.tables.outcomes import NO_OUTCOME, TIE, VOID, Meanings
from hedgecast.tables.table import FEWEST_FOR_A_COLUMN, SOME_ROWS, Table


@dataclass(frozen=True)
class Deadline:
    """A row has settled if its own settling time, or else its time of issue plus `age`, is no later than `as_of`.

    Without times of issue, rows go by their numbers.
    """

    age: float
    as_of: float

    def has_passed(self, batch: Batch) -> Bools:
        """For each row of a batch."""
        return np.asarray(self.of(batch) <= self.as_of)

    def of(self, batch: Batch) -> Floats:
        """Each row's deadline."""
        by_age = (batch.rows if batch["issued_at"] is None else batch["issued_at"]) + self.age
        return np.asarray(
            by_age if batch["settle_at"] is None else np.where(np.isnan(batch["settle_at"]), by_age, batch["settle_at"])
        )


class Log:
    """Its batches hold `p`, `y`, `reference`, `weight`, `groups`, `cluster` and the times.

    An outcome is a class number, -1 if there is none yet, or 0.5 for a tie that counts as half a yes. A row without
    a forecast is left out, and counted.

    Where `issued_at` or `known_at` is given, rows come in time order, unless `in_order` is false. Equal times go by
    score, so that the file's order cannot matter; the outcome must not break ties, for that would show a forecaster
    the future.

    With a `deadline`, a row that has not settled is given no outcome, and is counted.
    """

    def __init__(
        self, table: Table, columns: Columns, extra: dict[str, Field] | None = None, *, in_order: bool = True
    ) -> None:
        self.table = table
        self.columns = columns
        self.deadline: Deadline | None = None
        self.cells = table.n_rows * len(columns.scores)
        self.time_reading: fields.Compact | None = None
        self._is_only_judged = not in_order and bool(columns.outcome)
        self._start_counting()
        self._check_columns(in_order)
        self._fields = {f"p{i}": fields.score(table, name, columns.scale) for i, name in enumerate(columns.scores)}
        self._fields |= {f"by{i}": fields.group(table, name) for i, name in enumerate(columns.groups)} | (extra or {})
        first = "issued_at" if columns.issued_at else "known_at" if columns.known_at else None
        self._order = [first, *self._fields] if first and in_order else []
        for i, name in enumerate(columns.reference):
            self._fields[f"reference{i}"] = fields.score(table, name, columns.scale)
        for i, name in enumerate(columns.other_models):
            self._fields[f"model{i}"] = fields.score(table, name, columns.scale)
        self._fields |= {f"feature{i}": fields.feature(table, name) for i, name in enumerate(columns.features)}
        self._fields |= {f"amount{i}": fields.number(table, name) for i, name in enumerate(columns.amounts)}
        self._fields |= self._outcome_fields()
        if columns.weight is not None:
            self._fields["weight"] = fields.number(table, columns.weight, 0)
        if columns.cluster is not None:
            self._fields["cluster"] = fields.cluster(table, columns.cluster)
        timed = {role: name for role in ("issued_at", "known_at", "settle_at") if (name := getattr(columns, role))}
        if timed:
            optional = {name: name != columns.issued_at for name in timed.values()}
            found, self.time_reading = fields.times(table, optional, columns.compact)
            self._fields |= {role: found[list(optional).index(name)] for role, name in timed.items()}
        if columns.delay is not None and not (columns.issued_at and self.dated):
            raise InputError(f"a --delay that is a length of time needs dates in --issued-at. {UNIX_TIMES}")

    def again(self) -> "Log":
        """The same rows for a second pass, in the file's order, which keeps counts of its own."""
        twin = Log(self.table.again(), self.columns, in_order=False)
        twin.deadline = self.deadline
        return twin

    def start_again(self) -> None:
        """Make ready for another pass over the rows."""
        self.table.start_counting()
        self._start_counting()

    def _start_counting(self) -> None:
        self.n_unresolved = 0
        self.n_unforecast = 0
        self.n_tied = 0
        self.n_void = 0
        self.n_unsettled = 0
        self.outcomes_seen: set[float] = set()  # It may stop growing at two.
        self.span = (math.inf, -math.inf)  # The first time of issue so far, and the last.
        self._n_trials = 0.0
        self._margins = np.zeros(2)  # The sum of the odds' margins, and their number.

    @property
    def dated(self) -> bool:
        """Whether the times are dates."""
        return self.time_reading == "dates"

    @property
    def margin(self) -> float | None:
        """The mean margin that was taken out of odds with one column per class."""
        return float(self._margins[0] / self._margins[1]) if self._margins[1] else None

    @property
    def n_judged(self) -> int:
        """The rows so far that have both a forecast and an outcome that counts."""
        dropped_ties = self.n_tied * (self.columns.meanings.ties == "drop")
        return (
            self.table.n_rows
            - self.table.n_dropped
            - self.n_unforecast
            - self.n_unresolved
            - self.n_unsettled
            - self.n_void
            - dropped_ties
        )

    def __iter__(self) -> Iterator[Batch]:
        columns = self.columns
        for batch in self.table.batches(self._fields, self._order, self._is_left_out):
            for role, names in (("p", columns.scores), ("reference", columns.reference)):
                if names:
                    self._join_scores(batch, role, list(names))
            if len(columns.outcome) > 1:
                self._join_outcomes(batch)
            if columns.trials is not None:
                self._join_counts(batch, columns.trials)
            if columns.known_at is not None:
                self._check_times(batch, columns.known_at)
            elif columns.delay is not None:
                batch.values["known_at"] = batch["issued_at"] + columns.delay.total_seconds()
            if columns.settle_at is not None and columns.issued_at is not None:
                rule = f"it must be no earlier than {columns.issued_at!r}"
                self.table.reject(batch, [Fault(batch["settle_at"] < batch["issued_at"], columns.settle_at, rule)])
            if columns.other_models:
                others = (self._rescaled(batch.values.pop(f"model{i}")) for i in range(len(columns.other_models)))
                batch.values["p"] = np.column_stack((batch["p"], *others))
            named = (
                ("features", "feature", columns.features),
                ("groups", "by", columns.groups),
                ("data", "amount", columns.amounts),
            )
            for role, stem, names in named:
                if names:
                    batch.values[role] = {name: batch.values.pop(f"{stem}{i}") for i, name in enumerate(names)}
            if columns.outcome:
                self._count_outcomes(batch)
            if columns.issued_at and len(times := batch["issued_at"][np.isfinite(batch["issued_at"])]):
                self.span = min(self.span[0], times.min()), max(self.span[1], times.max())
            yield batch
        if self.table.n_dropped == self.table.n_rows > 0:
            raise InputError(f"every row is bad. The first: {self.table.first_dropped}")
        if self.table.n_dropped and self.table.faults is None:
            self._refuse_a_remnant()
        if self.n_unforecast and self.n_unforecast + self.table.n_dropped == self.table.n_rows:
            raise InputError(f"no row of {self.table.name} has a forecast in {list(columns.scores)}")

    def moments(self, seconds: Floats | None) -> np.ndarray | None:
        """A batch's times as the library takes them: dates or numbers, with an empty cell as never."""
        return fields.as_moments(seconds, self.dated)

    def whole(self) -> Batch:
        """All rows at once, for the jobs that need them together."""
        cells = self.table.n_rows * len(self._fields)
        limits.within(cells, limits.CELLS_IN_MEMORY, "cells", "this job needs them all at once, so use a sample")
        return Batch.joined(list(self))

    def _is_left_out(self, batch: Batch, field: str) -> Bools:
        """The rows that will be left out whatever a field holds: for having no forecast, or no outcome to judge."""
        forecasts = [f"p{i}" for i in range(len(self.columns.scores))]
        left_out = np.zeros(len(batch), bool)
        if forecasts and field not in forecasts:
            left_out |= np.isnan([batch[name] for name in forecasts]).all(axis=0)
        if self._is_only_judged and batch["y"] is not None and field not in (*forecasts, "y"):
            left_out |= np.isin(batch["y"], (NO_OUTCOME, VOID))
        return left_out

    def _refuse_a_remnant(self) -> None:
        """Bad rows may be few among all the rows, and yet be most of the outcomes, or hold most of the trials."""
        table = self.table
        answered = self.n_judged + self.n_unsettled
        lost = "outcomes" if table.n_broken_in(self.columns.outcome) > max(answered, FEWEST_FOR_A_COLUMN - 1) else ""
        if self.columns.trials is not None:
            sql = self._fields["trials"].sql
            (trials,) = table.ask(f"coalesce(sum({sql}) FILTER ({sql} BETWEEN 0 AND {limits.TRIALS}), 0)")
            lost = "trials" if self._n_trials < trials / 2 else lost
        if lost:
            raise InputError(
                f"most of the {lost} are in bad rows, so the rest could mislead. The first: {table.first_dropped}. "
                f"{SOME_ROWS}"
            )

    def _check_columns(self, in_order: bool) -> None:
        columns = self.columns
        scores = columns.scores
        limits.within(len(scores), limits.CLASSES, "score columns", "give one for each class")
        for names in (scores if columns.per_model == 1 else (), columns.outcome):
            if len({self.table.find(name) for name in names}) < len(names):
                raise InputError(f"a column is given twice in {list(names)}")
        self._check_order_of_classes()
        if columns.known_at and scores and not columns.issued_at:
            raise InputError("--known-at needs --issued-at, the time of each forecast")
        if columns.settle_at and not columns.issued_at and in_order:
            raise InputError("--settle-at needs --issued-at, the time of each forecast")
        if columns.other_models and len(scores) != 1:
            raise InputError("--model is for yes-or-no outcomes, with one --prob")
        if {self.table.find(name) for name in columns.features} & set(map(self.table.find, columns.outcome)):
            raise InputError("the outcome cannot be a --feature too: it is not known when the forecast is made")
        if columns.reference and len(columns.reference) != len(scores):
            raise InputError(f"give one --reference for each --prob, not {len(columns.reference)} for {len(scores)}")
        if columns.wanted_scale not in (None, columns.scale) and not {columns.scale, columns.wanted_scale} <= {
            *WRITTEN
        }:
            raise InputError(f"this takes scores on the {columns.wanted_scale} scale, and not --scale {columns.scale}")

    def _check_order_of_classes(self) -> None:
        """Columns are read by position, so names that say otherwise are refused."""
        columns = self.columns
        if columns.width < 2:
            return
        first, *others = (
            columns.scores[at : at + columns.width] for at in range(0, len(columns.scores), columns.width)
        )
        if classes := columns.meanings.classes:
            ordered, why = in_order_of(first, classes), f"--classes lists {list(classes)}"
        else:
            are_labels = own_words(first) == list(map(in_words, first))  # Those are matched by name.
            ordered, why = None if are_labels else in_natural_order(first), "they are read by position"
        if ordered:
            raise InputError(
                f"the columns {list(first)} name their classes, but {why}: give them in the order {ordered}"
            )
        for names in (*others, columns.reference):
            # The very same columns in another order can only be meant, as a baseline.
            if set(names) != set(first) and (ordered := in_order_of(names, first)):
                raise InputError(f"the columns {list(names)} are in another order than {list(first)}: give {ordered}")

    def _outcome_fields(self) -> dict[str, Field]:
        columns = self.columns
        said = columns.meanings
        if columns.trials is not None:
            if len(columns.outcome) != 1 or columns.width > 1 or said != Meanings():
                raise InputError(
                    "--trials takes one --prob, the chance of yes, one --outcome that counts the yeses, and no labels"
                )
            trials = outcomes.count(self.table, columns.trials, optional=True)
            return {"yeses": outcomes.yeses(self.table, columns.outcome[0], trials), "trials": trials}
        if not columns.outcome:
            return {}
        if said.classes and columns.scores and len(said.classes) != max(columns.width, 2):
            raise InputError(f"--classes names {len(said.classes)} labels for {columns.width} --prob columns")
        if said.predicted is not None:
            if (
                columns.width > 1
                or len(columns.outcome) > 1
                or replace(said, void=()) != Meanings(predicted=said.predicted)
            ):
                raise InputError("--predicted takes one --prob, its confidence, one --outcome, and no other labels")
            return {"y": outcomes.hits(self.table, columns.outcome[0], said.predicted, said.void, bool(columns.scores))}
        if len(columns.outcome) == 1:
            filled = (f"NOT isnan({self._fields[f'p{i}'].sql})" for i in range(len(columns.scores)))
            among = " OR ".join(itertools.islice(filled, 0, None, max(columns.width, 1))) or "true"
            return {"y": outcomes.outcome(self.table, columns.outcome[0], said, columns.class_names, among)}

        count = columns.width or len(said.classes) or 2
        if said.ties:
            raise InputError("--ties is for one --outcome column: give a draw a column of its own")
        if len(columns.outcome) != count or said.positive or said.negative or said.void:
            raise InputError(
                f"--outcome is given {len(columns.outcome)} times, for forecasts of {count} column{'s' * (count > 1)}: "
                "give it once or, with no other labels, once for each class"
            )
        if in_order_of(columns.outcome, columns.class_names):
            raise InputError(f"give --outcome {list(columns.outcome)} in the order of {list(columns.class_names)}")
        return {f"y{i}": outcomes.flag(self.table, name) for i, name in enumerate(columns.outcome)}

    def _join_scores(self, batch: Batch, role: str, names: list[str]) -> None:
        """Put the columns of scores side by side, and check each forecast as a whole."""
        columns = self.columns
        parts = [batch.values.pop(f"{role}{i}") for i in range(len(names))]
        table = parts[0][:, None] if len(parts) == 1 else np.column_stack(parts)
        batch.values[role] = table
        if len(batch) and np.isnan(table.min()):
            self._leave_out_blanks(batch, role, names)
        if columns.width > 1 and columns.scale in WRITTEN and len(batch):
            self._check_sums(batch, role, names)
        batch.values[role] = self._rescaled(batch[role])
        if len(names) == 1 and not columns.models:
            batch.values[role] = batch[role][:, 0]

    def _rescaled(self, scores: Floats) -> Floats:
        """Scores on the scale that is wanted."""
        scale = self.columns.scale
        wanted = self.columns.wanted_scale
        if wanted in (None, scale):
            return scores
        chances = probabilities(scores, scale)
        if wanted == "logprob":
            return np.log(chances, out=np.where(np.isnan(chances), np.nan, NO_CHANCE), where=chances > 0)
        return 1 / np.maximum(chances, 1e-300) if wanted == "odds" else chances * (100 if wanted == "percent" else 1)

    def _leave_out_blanks(self, batch: Batch, role: str, names: list[str]) -> None:
        width = self.columns.width
        blank = np.isnan(batch[role])
        whole = blank.reshape(len(batch), -1, width).all(axis=2).repeat(width, axis=1) & (role == "p")
        rule = "a forecast needs a number for every class" if role == "p" else "it must be filled in"
        self.table.reject(batch, [Fault(bad, name, rule) for bad, name in zip((blank & ~whole).T, names, strict=True)])
        blank = np.isnan(batch[role])
        unforecast = np.asarray(blank.all(axis=1) if self.columns.gaps else blank.any(axis=1))
        self.n_unforecast += int(unforecast.sum())
        batch.leave_out(unforecast)

    def _check_sums(self, batch: Batch, role: str, names: list[str]) -> None:
        scale = self.columns.scale
        faults = []
        for first in range(0, len(names), self.columns.width):
            one = slice(first, first + self.columns.width)
            forecasts = batch[role][:, one]
            if scale == "odds" and role == "p":
                margins = probabilities(forecasts, scale).sum(axis=1) - 1
                self._margins += np.nansum(margins), np.isfinite(margins).sum()
            rescaled, bad = summing_to_one(forecasts, scale, decimals=15)
            if bad.any() and scale != "odds":
                rescaled, bad = summing_to_one(forecasts, scale, self._printed_decimals)
            forecasts[:] = rescaled
            rule = f"the chances in the columns {names[one]} must sum to 1 in each row"
            faults.append(Fault(bad, names[first], rule + RESCALING.format("--scale logit") * (scale == "logprob")))
        self.table.reject(batch, faults)

    @functools.cached_property
    def _printed_decimals(self) -> int | None:
        return fields.printed_decimals(self.table, list(self.columns.scores), self.columns.scale)

    def _join_outcomes(self, batch: Batch) -> None:
        names = list(self.columns.outcome)
        marks = np.column_stack([batch.values.pop(f"y{i}") for i in range(len(names))])
        count = (marks == 1).sum(axis=1)
        batch.values["y"] = np.where(count == 1, marks.argmax(axis=1), NO_OUTCOME)
        bad = (count != 1) & (marks != NO_OUTCOME).any(axis=1)
        self.table.reject(batch, [Fault(bad, names[0], f"exactly one of {names} must be 1, or all must be empty")])

    def _join_counts(self, batch: Batch, column: str) -> None:
        outcome = self.columns.outcome[0]
        is_answered = ~np.isnan(batch["yeses"])
        faults = [
            Fault(is_answered & np.isnan(batch["trials"]), column, "a count of yeses needs its number of trials"),
            Fault(batch["yeses"] > batch["trials"], outcome, f"the yeses cannot be more than the trials in {column!r}"),
        ]
        self.table.reject(batch, faults)
        yeses, trials = (np.nan_to_num(batch.values.pop(name), nan=-1) for name in ("yeses", "trials"))
        self._n_trials += float(trials.clip(0).sum())
        limits.within(int(self._n_trials), limits.TRIALS, "trials", f"check that {column!r} holds counts")
        batch.values["tried"] = np.where(trials < 0, 1, trials)  # Of the unanswered rows too.
        batch.values["y"] = np.where(yeses < 0, NO_OUTCOME, 0)
        batch.values["counts"] = Trials(np.maximum(yeses, 0), np.where(yeses < 0, 0, trials))

    def _check_times(self, batch: Batch, column: str) -> None:
        issued_at = self.columns.issued_at
        answered = batch["y"] != NO_OUTCOME if self.columns.outcome else ~np.isnan(batch["known_at"])
        early = answered & ~(batch["known_at"] >= (batch["issued_at"] if issued_at else -np.inf))
        since = f", no earlier than {issued_at!r}" if issued_at else ""
        self.table.reject(batch, [Fault(early, column, f"an outcome needs a time{since}")])

    def _count_outcomes(self, batch: Batch) -> None:
        is_void = batch["y"] == VOID
        if is_void.any():
            self.n_void += int(is_void.sum())
            batch.leave_out(is_void)
        unsettled = 0
        if self.deadline is not None:
            settled = self.deadline.has_passed(batch)
            batch.values["y"] = np.where(settled, batch["y"], NO_OUTCOME)
            unsettled = int(np.count_nonzero(~settled))
        self.n_unsettled += unsettled
        self.n_unresolved += int(np.count_nonzero(batch["y"] == NO_OUTCOME)) - unsettled
        tied = batch.values["is_tie"] = batch["y"] == TIE
        if ties := self.columns.meanings.ties:
            self.n_tied += int(tied.sum())
            batch.values["y"] = np.where(tied, 0.5 if ties == "half" else NO_OUTCOME, batch["y"])
        if len(self.outcomes_seen) < 2:
            self._note_outcomes(batch["y"], batch["counts"])

    def _note_outcomes(self, y: Floats, counted: Trials | None) -> None:
        known: Any = y[y >= 0]
        if counted is not None:
            known = np.flatnonzero([(counted.yeses < counted.trials)[y >= 0].any(), counted.yeses[y >= 0].any()])
        self.outcomes_seen.update((float(known.min()), float(known.max())) if len(known) else ())
