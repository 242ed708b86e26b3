"""An alarm for miscalibration that may be checked after every outcome, or after every batch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Ints, Scale, aligned
from hedgecast.inputs.labels import Classes, Label, Places, group_labels, identity
from hedgecast.inputs.options import choice, fraction, real, whole
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.times import Unit, moments
from hedgecast.inputs.trials import Trials
from hedgecast.jit import heavy
from hedgecast.measure.batch_bets import BatchBets, Finding
from hedgecast.measure.periods import period_starts
from hedgecast.measure.tally import running_sums
from hedgecast.measure.ticks import DAY
from hedgecast.saving import Saveable, stored_array
from hedgecast.stream.clock import Clock

# Each size gives four bets: the odds are too low or too high by 1 + size, or too bold or too timid by up to that.
SIZES = (0.05, 0.2, 0.7, 2.0)
BETS = 4 * len(SIZES)
PATIENCE = 1000.0
MOST_WEALTH = 1e300
FEWEST_ROWS = 50  # In a batch that is cut by times.
FEWEST_BATCHES = 20  # Before these, only a gross fault can have raised the alarm.


class Monitor(Saveable):
    """An alarm that may be checked as often as you like: a gambler's wealth from betting against the forecasts.

    The wealth starts at 1, and the alarm comes on when it reaches `1/risk`. Fresh bets start all the time, so a
    late drift is caught too. For three classes or more it watches the top label.

    Use `update_batch` on real logs, whose rows share shocks or repeat an event. `update` bets on every row, which
    finds a fault sooner, but only suits rows that are independent.

    The wealth is an e-process, so this is a sequential test that is valid at any time.

    Parameters
    ----------
    risk : float, default 0.05
        The chance of ever raising a false alarm.

    Attributes
    ----------
    rows, batches : int
        The rows seen, and the batches that have ended.
    alarm_row, alarm_batch : int or None
        The row and the batch, each from 0, at which the alarm came on.
    since : int, float, datetime or None
        About when the trouble began: the number of a batch or, with `times`, a time. Like the next three, it is None
        until `update_batch` raises the alarm.
    direction : {"too high", "too low", "too extreme", "too timid"} or None
        What is wrong with the forecasts.
    gap : float or None
        By how much the observed rate has exceeded the forecasts since then, in that group. For forecasts that are too
        extreme or too timid, it is by how much the outcomes were further out.
    group : label or None
        The group that is at fault, or None if it is the log as a whole.

    References
    ----------
    - Ramdas, Grünwald, Vovk and Shafer 2023, "Game-theoretic statistics and safe anytime-valid inference".
    - Page 1954, "Continuous inspection schemes".

    Examples
    --------
    >>> monitor = Monitor()
    >>> for day in range(40):
    ...     monitor = monitor.update_batch([0, 0, 0, 1] * 25, [0.25 if day < 20 else 0.5] * 100)
    >>> monitor.alarm, monitor.since, monitor.direction, monitor.gap
    (True, 20, 'too high', -0.25)
    """

    def __init__(self, *, risk: float = 0.05) -> None:
        self.risk = fraction(risk, "risk")
        self.rows = 0
        self.batches = 0
        self.alarm_row: int | None = None
        self.alarm_batch: int | None = None
        self._row_bets = 0
        self._wealth = np.zeros(BETS)
        self._bets = BatchBets()
        self._finding: Finding | None = None
        self._clock = Clock()  # Without times it counts in rows, and each call is a batch.
        self._open_rows = 0
        self._open_until = 0.0  # The latest time in the open batch.

    @property
    def e_value(self) -> float:
        """The wealth now. It is evidence against calibration by that factor."""
        return min(self._row_wealth() * self._bets.wealth, BETS * MOST_WEALTH)

    @property
    def alarm(self) -> bool:
        """Whether the wealth has ever reached `1/risk`."""
        return self.alarm_row is not None

    @property
    def since(self) -> datetime | float | None:
        """About when the trouble began."""
        if self._finding is None:
            return None
        if self._clock.unit == "rows":
            return int(self._finding.since)
        return period_starts(np.array([self._finding.since]), self._clock.unit == "dates")[0]

    @property
    def direction(self) -> str | None:
        """What is wrong with the forecasts."""
        return None if self._finding is None else self._finding.direction

    @property
    def gap(self) -> float | None:
        """The observed rate less the mean forecast, from then until the alarm."""
        return None if self._finding is None else self._finding.gap

    @property
    def is_too_young(self) -> bool:
        """Whether it has had too few batches for its silence to mean anything."""
        return not self.alarm and self._bets.rounds < FEWEST_BATCHES

    @property
    def group(self) -> Any:
        """The group that is at fault."""
        return None if self._finding is None else self._finding.group

    def update(
        self,
        y: ArrayLike,
        p: ArrayLike,
        *,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> Self:
        """Bet on one outcome, or on many in order.

        The risk is proven (Ville's inequality) if each outcome is drawn from its forecast, *given all that the
        monitor saw before it*. So feed rows in an order that does not depend on their outcomes, and expect alarms
        where outcomes move together, as in one storm.

        Parameters
        ----------
        y, p : array-like
            The outcomes, and their forecasts.
        scale, pos_label, classes, ties
            As in `audit`.

        Examples
        --------
        >>> Monitor().update([1] * 100, [0.5] * 100).alarm
        True
        """
        view = view_of(y, p, scale, pos_label, classes, ties)
        if view.weights is not None:
            view = view.take(view.weights > 0)
        crossed = _bet(self._wealth, view.p, view.y, self._row_bets, 1 / (self.risk * self._bets.wealth))
        if self.alarm_row is None and crossed >= 0:
            self.alarm_row = self.rows + crossed
        self.rows += len(view)
        self._row_bets += len(view)
        return self

    def update_batch(
        self,
        y: ArrayLike | Trials,
        p: ArrayLike,
        *,
        groups: Any = None,
        times: ArrayLike | None = None,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> Self:
        """Make one bet on rows that may move together, such as a day's. Their order does not matter.

        No single batch can do more than double the wealth, so an alarm takes ten batches or more. The risk is
        proven if a batch's sum of `y − p` has a mean of zero, given the earlier batches, and a rare outcome never
        comes over ten times as often as was forecast. A shock that lasts for many batches can be forecast, so it
        counts as drift.

        Parameters
        ----------
        y, p : array-like
            The outcomes, and their forecasts.
        groups : array-like or mapping, optional
            A label for each row, or several such columns by name. Each group is also watched on its own.
        times : array-like, optional
            With times, it is these and not the calls that part the batches. A batch is a day in UTC, or one plain
            number, or as many of those as make 50 rows. It ends when a later time comes.
        scale, pos_label, classes, ties
            As in `audit`.

        Raises
        ------
        InputError
            If a column cannot be used, or the times are not of the same kind as in earlier calls.

        Examples
        --------
        >>> Monitor().update_batch([1] * 100, [0.5] * 100).alarm
        False
        """
        if not isinstance(y, Trials):
            return self.add_batches(view_of(y, p, scale, pos_label, classes, ties), y, groups, times)
        aligned(y=y, times=times)
        everything = with_zero_weights(y, p, None, scale, pos_label, classes, ties).as_probabilities()
        if not y.trials.any():
            return self
        return self.add_batches(without_zero_weights(everything), y, groups, times, rows=everything.used_rows)

    def add_batches(
        self,
        view: Sample,
        y: Any,
        groups: Any,
        times: Any,
        issued: Floats | None = None,
        fewest_rows: int = FEWEST_ROWS,
        rows: Ints | slice = slice(None),
    ) -> Self:
        """Internal. `update_batch`, for checked rows. `since` goes by when they were `issued`, if that is given.

        The view has these `rows` of the other columns.
        """
        aligned(y=y, times=times)
        unit: Unit
        when, unit = (np.full(len(view), float(self.batches)), "rows") if times is None else moments(times, "times")
        when = when if times is None else when[rows]
        if self.batches or self._open_rows:
            self._clock.keep_to(unit, "monitor", ": pass times= of one kind in every call, or in none")
        series = [codes[rows] for codes in self._series(groups, y)]
        self._clock.unit = unit
        dates = when if issued is None else issued
        if unit == "dates":
            when = np.floor(when / DAY)
            dates = np.floor(dates / DAY)
        order = np.argsort(when, kind="stable")
        if view.weights is not None:
            order = order[view.weights[order] > 0]
        sizes = view.sizes
        for part in self._pieces(when[order], running_sums(sizes[order]), fewest_rows):
            piece = order[part]
            self._bets.add(view.y[piece], view.p[piece], [codes[piece] for codes in series], dates[piece], sizes[piece])
            self.rows += int(sizes[piece].sum())
        if times is None and len(order):
            self._end_batch()
        return self

    def amend(self, was: Sample, now: Sample, groups: Any) -> None:
        """Internal. Put right, in the open batch, the outcomes of rows that earlier batches had wrong."""
        self._bets.amend(now.y - was.y, now.p, self._series(groups, now.y))

    def rename_groups(self, new_labels: Mapping[tuple[str, str], str]) -> None:
        """Internal. Give some groups other labels, by their column's name and their `identity`."""
        names = {f"{column}: {label}": f"{column}: {new}" for (column, label), new in new_labels.items()}
        self._bets.labels = Places(names.get(name, name) for name in self._bets.labels.labels)
        if self._finding:
            self._finding = replace(self._finding, group=names.get(self._finding.group, self._finding.group))

    def _series(self, groups: Any, y: Any) -> list[Ints]:
        """For each column of groups, the series of each row."""
        if groups is None:
            return []
        named = isinstance(groups, Mapping) or hasattr(groups, "columns")
        columns = {f"{name}: ": groups[name] for name in getattr(groups, "columns", groups)} if named else {"": groups}
        found = []
        for prefix, column in columns.items():
            aligned(y=y, groups=column)
            coded = group_labels(column)
            names = [prefix + (identity(x) or "(empty)") if prefix or x is None else x for x in coded.labels]
            found.append(self._bets.series_of(names)[coded.codes])
        return found

    def _pieces(self, when: Floats, rows_before: Floats, fewest_rows: int) -> Iterator[slice]:
        """Cut sorted times where batches end, and end each one before the next piece is given."""
        start = 0
        while start < len(when):
            if self._open_rows >= fewest_rows and when[start] > self._open_until:
                self._end_batch()
            enough = np.searchsorted(rows_before, rows_before[start] + max(fewest_rows - self._open_rows, 1))
            last = when[min(int(enough), len(when)) - 1]
            self._open_until = float(max(last, self._open_until) if self._open_rows else last)
            stop = int(np.searchsorted(when, self._open_until, side="right"))
            self._open_rows += int(rows_before[stop] - rows_before[start])
            yield slice(start, stop)
            start = stop

    def _end_batch(self) -> None:
        self._bets.close()
        if self.alarm_row is None and self.e_value >= 1 / self.risk:
            self.alarm_row = self.rows - 1
            self.alarm_batch = self.batches
            self._finding = self._bets.finding()
        self.batches += 1
        self._open_rows = 0

    def _row_wealth(self) -> float:
        return float(self._wealth.sum() + PATIENCE / (self._row_bets + PATIENCE))

    def dump_state(self) -> dict[str, Any]:
        batches = {
            "count": self.batches,
            "alarm": self.alarm_batch,
            "bets": self._bets.dump(),
            "finding": self._finding and vars(self._finding),
            "clock": self._clock.unit,
            "open_rows": self._open_rows,
            "open_until": self._open_until,
        }
        rows = {"rows": self.rows, "row_bets": self._row_bets, "alarm_row": self.alarm_row, "wealth": self._wealth}
        return rows | {"batches": batches}

    def restore_state(self, state: dict[str, Any]) -> None:
        self.rows = whole(state["rows"], "rows", 0, 2**62)
        self._row_bets = whole(state["row_bets"], "row_bets", 0, self.rows)
        self.alarm_row = None if state["alarm_row"] is None else whole(state["alarm_row"], "alarm_row", 0, self.rows)
        self._wealth = stored_array(state, "wealth", (BETS,), 0, MOST_WEALTH)
        batches = state["batches"]
        self.batches = whole(batches["count"], "batches", 0, self.rows)
        self.alarm_batch = None if batches["alarm"] is None else whole(batches["alarm"], "alarm_batch", 0, self.batches)
        self._bets.restore(batches["bets"])
        if finding := batches["finding"]:
            gap = None if finding["gap"] is None else real(finding["gap"], "gap")
            self._finding = Finding(real(finding["since"], "since"), str(finding["direction"]), finding["group"], gap)
        self._clock.unit = choice(batches["clock"], "clock", get_args(Unit))
        self._open_rows = whole(batches["open_rows"], "open_rows", 0, self.rows)
        self._open_until = real(batches["open_until"], "open_until")


def view_of(
    y: Any,
    p: Any,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Sample:
    """Every row in its place, as yes or no. A tie has the outcome 0.5 or, if it is dropped, no weight."""
    rows = [p] if np.asarray(y).ndim == 0 else p  # This refuses counts, whose trials have no order.
    sample = with_zero_weights(y, rows, None, scale, pos_label, classes, ties, is_batch=True).as_probabilities()
    view = sample if sample.n_classes == 2 else sample.top_label()
    outcomes: Any = view.y if view.tied is None else view.y + view.tied / 2
    return replace(view, y=outcomes)


@heavy
def _bet(wealth: Floats, p: Floats, y: Ints, seen: int, threshold: float) -> int:
    """Play the rows, and return the first at which the total reaches the threshold, or -1."""
    crossed = -1
    for row in range(len(p)):
        total = unspent = PATIENCE / (seen + row + 1 + PATIENCE)
        stake = (PATIENCE / (seen + row + PATIENCE) - unspent) / BETS
        for bet in range(BETS):
            odds = 1 + SIZES[bet // 4] * (abs(2 * p[row] - 1) if bet & 2 else 1.0)
            if bool(bet & 1) != (bet & 2 > 0 and p[row] < 0.5):
                odds = 1 / odds
            gain = (1 + y[row] * (odds - 1)) / (1 + p[row] * (odds - 1))
            impossible = p[row] == 1 - y[row]
            wealth[bet] = MOST_WEALTH if impossible else min((wealth[bet] + stake) * gain, MOST_WEALTH)
            total += wealth[bet]
        if crossed < 0 and total >= threshold:
            crossed = row
    return crossed
