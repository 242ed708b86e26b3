"""An audit in bounded memory: rows are added to fixed bins, and summaries add up."""

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.inputs.labels import Classes, Label, Places, class_labels
from hedgecast.inputs.options import real, whole
from hedgecast.inputs.sample import Sample, Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.inputs.trials import Trials
from hedgecast.measure import grids
from hedgecast.measure.audit import Audit, Priced, audit_of, can_part_classes, group_codes, with_classes_apart
from hedgecast.measure.dependence import read_columns
from hedgecast.measure.errors import binary_views
from hedgecast.measure.evidence import Evidence, upper_half
from hedgecast.measure.grids import EACH_CLASS, EACH_GROUP, MAIN, WEIGHT
from hedgecast.measure.order import Order
from hedgecast.measure.parts import Part
from hedgecast.measure.scores import ranked_errors, reference_errors, squared_errors, surprises
from hedgecast.measure.sketch import Positions, Sketches, positions_of, runs_among
from hedgecast.measure.tally import Tally
from hedgecast.measure.ticks import SPANS_OF_HOURS, spans_of_hours
from hedgecast.measure.units import MOST_CELLS, Tables
from hedgecast.saving import Saveable, require, stored_array

# The optional columns. Every batch of one summary comes with the same ones.
OPTIONS = ("clusters", "times as dates", "times as numbers", "reference")
LONG_RUN = 3000  # Rows.


class Summary(Saveable):
    """The bounded-memory form of `audit`. Its size does not depend on the number of rows, and `a + b` merges two.

    Scores fall into 3,000 equal bins, with finer ones near 0 and 1 (300 for each class, and 60 for each group).
    The audit's `binning` states the error that this adds. More than 512 clusters are joined at random into that many
    sets, which keeps the tests valid. Calibrators can `fit_summary` one. Without clusters or times, batches and
    summaries are taken to follow one another, and that order tells whether the rows move together.

    Attributes
    ----------
    rows : int
        The number of rows so far, without those of weight zero.

    Examples
    --------
    >>> total = Summary().update([0], [0.2]) + Summary().update([1, 1], [0.6, 0.9])
    >>> round(total.audit().brier, 6)
    0.07
    """

    def __init__(self) -> None:
        self.rows = 0
        self._n_classes = 0
        self._class_labels: list[Any] = []
        self._options: list[str] = []
        self._unit = 0.0  # Weights are kept in multiples of the largest seen.
        self._losses = np.zeros(2)  # The weighted sums of squared errors and of log losses.
        self._reference_loss = 0.0
        self._tied_weight = 0.0
        # For three classes or more: the ranked score's sum, then each class's squared errors. None if not known.
        self._class_losses: Floats | None = None
        self._main = grids.blank(1, MAIN)
        self._classes = grids.blank(0, EACH_CLASS)
        self._groups = grids.blank(0, EACH_GROUP)
        self._group_sums = np.zeros((0, 2))  # Rows, and weighted squared error.
        self._labels: Places = Places()
        self._cells = MOST_CELLS
        self._sketches = _blank_sketches(False, self._cells)
        self._order: Order | None = None  # It is kept without clusters or times, and if it has had every row.
        # Given groups or times, a summary of each class against the rest. It is None once some rows are not in those.
        self._apart: list[Summary] | None = []

    def update(
        self,
        y: ArrayLike | Trials,
        p: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        clusters: ArrayLike | None = None,
        times: ArrayLike | None = None,
        reference: ArrayLike | None = None,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
        ties: Ties | None = None,
    ) -> Self:
        """Add a batch of rows. A cluster or a day may be spread over many batches, which may come in any order.

        Parameters
        ----------
        y, p, sample_weight, groups, clusters, times, reference, scale, pos_label, classes, ties
            As in `audit`. Weights keep their scale from one batch to the next.

        Raises
        ------
        InputError
            If a column cannot be used, or the batch lacks one of `clusters`, `times` and `reference` that earlier
            ones had, or the other way round.

        Examples
        --------
        >>> Summary().update([0, 1], [0.2, 0.6]).update([1], [0.9]).rows
        3
        """
        everything = with_zero_weights(y, p, sample_weight, scale, pos_label, classes, ties, is_batch=True)
        labels, codes = ([], None) if groups is None else group_codes(groups, y, everything)
        cluster_keys, moments, dated = read_columns(y, everything.used_rows, clusters, times)
        if everything.weights is not None and not everything.weights.any():
            return self
        to_beat = None if reference is None else reference_errors(reference, y, everything, scale)
        given = without_zero_weights(everything)
        has = (clusters is not None, dated, times is not None and not dated, reference is not None)
        options = [name for name, present in zip(OPTIONS, has, strict=True) if present]
        names = class_labels(p, classes) if given.n_classes > 2 else []
        places = self._prepare(given.n_classes, names, options, labels, given.weight_unit)

        # From here on the weights are in this summary's unit.
        weights = given.weights
        if given.weight_unit != self._unit:
            weights = given.weight_unit / self._unit * (np.ones(len(given)) if weights is None else weights)
        given = replace(given, weights=weights)
        sample = given.as_probabilities()
        self.rows += sample.n_rows
        self._add_losses(given, to_beat)

        axes = positions_of(cluster_keys, moments, dated)
        self._add_rows(
            sample, axes, None if codes is None else places[codes], spans_of_hours(moments) if dated else None
        )
        return self

    @property
    def moves_together(self) -> bool:
        """Internal. Whether the rows' order has shown that they do."""
        return self._order is not None and self._order.moves_together

    def _add_rows(self, sample: Sample, axes: dict[str, Positions], groups: Ints | None, hours: Ints | None) -> None:
        """Add probabilities, with weights in this summary's unit, to the bins and the sketches."""
        for k, own in enumerate(self._parted(groups is not None or "times" in axes, sample.n_rows)):
            one = sample.one_against_rest(k)
            own.rows += one.n_rows
            own._add_losses(one, None)
            own._add_rows(one, axes, groups, hours)
        if sample.counts is not None:
            self._order = None
        (view,) = binary_views(sample, "top-label")
        first = self._order.rows if self._order else 0
        starts, level = runs_among(first, len(sample))
        is_quicker_by_runs = self._order is not None and len(sample) >= LONG_RUN * len(starts)
        if self._order is not None:
            self._order.add(sample)
            if not is_quicker_by_runs or groups is not None or len(self._classes):
                axes = {"order": Positions.of_rows(first, len(sample))}
        if is_quicker_by_runs:
            self._sketches["main"].axes["order"].add_runs(
                first, starts, level, grids.add_runs(view, starts, self._main)
            )
        else:
            grids.add_rows(view, None, MAIN, self._main)
            self._sketches["main"].add(view, axes, 0, 1)
        for name in ("hours", "hours by score") if hours is not None else ():
            self._sketches[name].add(view, {"times": axes["times"]}, hours, SPANS_OF_HOURS)  # type: ignore[arg-type]
        for k in range(len(self._classes)):
            one = sample.one_against_rest(k)
            grids.add_rows(one, None, EACH_CLASS, self._classes[k : k + 1])
            self._sketches["classes"].add(one, axes, k, len(self._classes))
        if groups is not None:
            grids.add_rows(view, groups, EACH_GROUP, self._groups)
            self._sketches["groups"].add(view, axes, groups, len(self._labels))
            errors = squared_errors(sample) * (1 if sample.weights is None else sample.weights)
            sums = (sample.row_counts, errors)
            self._group_sums += np.column_stack([np.bincount(groups, w, len(self._labels)) for w in sums])

    def _parted(self, are_needed: bool, arriving: int) -> list["Summary"]:
        """Each class's own summary, made ready for the rows that have just been counted here."""
        if not (are_needed or self._apart) or self._apart is None:
            return []
        if not can_part_classes(self._n_classes, len(self._labels)) or (not self._apart and self.rows > arriving):
            self._apart = None
            return []
        self._apart = self._apart or [self._blank_for_a_class() for _ in range(self._n_classes)]
        for own in self._apart:
            own._prepare(
                2, [], [name for name in self._options if name != "reference"], self._labels.labels, self._unit
            )
        return self._apart

    def _blank_for_a_class(self) -> "Summary":
        own = Summary()
        own._cells = MOST_CELLS // self._n_classes
        return own

    def __add__(self, other: "Summary") -> Self:
        return copy.deepcopy(self).__iadd__(other)

    def __radd__(self, other: int) -> Self:
        return copy.deepcopy(self) if other == 0 else NotImplemented  # So that sum() works.

    def __iadd__(self, other: "Summary") -> Self:
        if not isinstance(other, Summary):
            return NotImplemented
        if not other.rows:
            return self
        places = self._prepare(other._n_classes, other._class_labels, other._options, other._labels.labels, other._unit)
        if other._unit != self._unit:
            other = copy.deepcopy(other)
            other._rescale(self._unit)
        self.rows += other.rows
        self._apart = self._apart if other._apart or not self._apart else None
        for own, theirs in zip(self._parted(other._apart != [], other.rows), other._apart or (), strict=False):
            own += theirs
        self._apart = None if other._apart is None else self._apart
        rows_before = self._order.rows if self._order else 0
        if self._order and other._order:
            self._order += other._order
        else:
            self._order = None
        self._losses += other._losses
        self._reference_loss += other._reference_loss
        self._tied_weight += other._tied_weight
        if self._class_losses is not None:
            self._class_losses = None if other._class_losses is None else self._class_losses + other._class_losses
        self._main += other._main
        self._classes += other._classes
        np.add.at(self._groups, places, other._groups)
        np.add.at(self._group_sums, places, other._group_sums)
        for name, count in self._counts().items():
            questions = places if name == "groups" else np.arange(count)
            self._sketches[name].merge(other._sketches[name], questions, count, rows_before)
        return self

    def audit(
        self, *, decision: Priced | None = None, period: Period | None = None, tolerance: float | None = None
    ) -> Audit:
        """The audit of all rows so far.

        Parameters
        ----------
        decision, period, tolerance
            As in `audit`.

        Raises
        ------
        InputError
            If the summary is empty, or a `period` is asked of one without dates.

        Examples
        --------
        >>> Summary().update([0, 1], [0.5, 0.5]).audit().brier
        0.25
        """
        main, *classes = self.tallies()
        weight = float(main.weight.sum())
        means = np.full(len(classes) + 1, np.nan) if self._class_losses is None else self._class_losses / weight
        ranked_score, *class_briers = means.tolist()
        by_order = self.moves_together
        spans = np.arange(SPANS_OF_HOURS)
        n_groups = int(np.count_nonzero(self._group_sums[:, 0]))

        def part(kind: str, place: int, label: Any, rows: int, brier: float, tally: Tally) -> Part:
            among = n_groups if kind == "groups" else 1
            return Part.of(label, rows, brier, tally, self._sketches[kind].tables(place, by_order), among)

        groups = []
        for place, label in enumerate(self._labels.labels):
            rows, errors = self._group_sums[place].tolist()
            if rows:
                tally = grids.tally_of(self._groups[place], EACH_GROUP)
                groups.append(part("groups", place, label, int(rows), errors / float(tally.weight.sum()), tally))
        axes = self._sketches["main"].axes
        evidence = Evidence(
            rows=self.rows,
            brier=float(self._losses[0]) / weight,
            log_loss=float(self._losses[1]) / weight,
            main=main,
            tables=self._sketches["main"].tables(0, by_order),
            classes=[
                part("classes", k, self._class_labels[k], self.rows, class_briers[k], tally)
                for k, tally in enumerate(classes)
            ],
            groups=groups,
            side_by_side=self._sketches["groups"].side_by_side(np.flatnonzero(self._group_sums[:, 0]), by_order)
            if groups
            else Tables(),
            by_hours=self._sketches["hours"].side_by_side(spans).by_tick,
            upper_by_hours=self._sketches["hours by score"].side_by_side(spans, lowest=upper_half(main)).by_tick,
            from_order=by_order,
            n_clusters=len(axes["clusters"].starts) or None,
            tick_starts=axes["times"].starts if len(axes["times"].starts) else None,
            dated="times as dates" in self._options,
            reference_brier=self._reference_loss / weight if "reference" in self._options else None,
            ranked_score=None if self._class_losses is None else ranked_score,
            width=1 / (EACH_CLASS if classes else MAIN)[0],
            tie_spread=self._tied_weight / weight / 4,
        )
        cost = decision.cost_in_audit(None if classes else main, None) if decision else None
        found = audit_of(evidence, cost, period, tolerance)
        if not (classes and (groups or evidence.tick_starts is not None)):
            return found
        apart = self._apart
        return with_classes_apart(
            found, (lambda k: apart[k].audit(period=period, tolerance=tolerance)) if apart else None
        )

    def _add_losses(self, given: Sample, to_beat: Floats | None) -> None:
        def total(losses: Floats) -> float:
            return float(losses.sum() if given.weights is None else losses @ given.weights)

        if given.weights is None and given.n_classes == 2 and given.scale == "probability":
            self._losses += grids.plain_losses(given.p, given.y)
        else:
            self._losses += total(squared_errors(given)), total(surprises(given))
        if given.tied is not None:
            self._tied_weight += total(given.tied.astype(np.float64))
        if to_beat is not None:
            self._reference_loss += total(to_beat)
        if self._class_losses is not None:
            sample = given.as_probabilities()
            each = (total(squared_errors(sample.one_against_rest(k))) for k in range(sample.n_classes))
            self._class_losses += [total(ranked_errors(sample)), *each]

    def tallies(self) -> list[Tally]:
        """Internal. The main tally, then each class's if there are three or more."""
        if not self.rows:
            raise InputError("the summary is empty: update it with some rows first")
        return [grids.tally_of(self._main[0], MAIN), *(grids.tally_of(bins, EACH_CLASS) for bins in self._classes)]

    def _counts(self) -> dict[str, int]:
        """The number of questions in each kind of sketch."""
        hours = dict.fromkeys(("hours", "hours by score"), SPANS_OF_HOURS)
        return {"main": 1, "classes": len(self._classes), "groups": len(self._labels)} | hours

    def _prepare(self, n_classes: int, names: list[Any], options: list[str], labels: list[Any], unit: float) -> Ints:
        """Refuse rows that do not belong, and then make room for them. Return the places of the groups' `labels`."""
        if self._n_classes not in (0, n_classes):
            raise InputError(f"the summary has {self._n_classes} classes, and these rows have {n_classes}")
        if self._n_classes and options != self._options:
            had, has = (", ".join(each) or "no clusters, times or reference" for each in (self._options, options))
            raise InputError(f"the summary's rows came with {had}, and these come with {has}")
        new = self._labels.count_new(labels)
        limits.within(len(self._labels) + new, limits.GROUPS, "groups", "merge the small ones")
        if not self._n_classes:
            self._n_classes = n_classes
            self._class_labels = names
            self._options = options
            self._sketches = _blank_sketches("times as dates" in options, self._cells)
            self._order = Order(n_classes) if set(options) <= {"reference"} else None
            if n_classes > 2:
                self._classes = grids.blank(n_classes, EACH_CLASS)
                self._class_losses = np.zeros(n_classes + 1)
        if new:
            self._groups = np.concatenate((self._groups, grids.blank(new, EACH_GROUP)))
            self._group_sums = np.concatenate((self._group_sums, np.zeros((new, 2))))
        if unit > self._unit:
            self._rescale(unit)
        return self._labels.of(labels)

    def _rescale(self, unit: float) -> None:
        factor = max(self._unit / unit, 1e-150)
        self._unit = unit
        self._losses *= factor
        self._reference_loss *= factor
        self._tied_weight *= factor
        if self._class_losses is not None:
            self._class_losses *= factor
        self._group_sums[:, 1] *= factor
        for bins in (self._main, self._classes, self._groups):
            bins *= [factor, factor, factor, factor**2, factor**2]
        for sketches in self._sketches.values():
            sketches.rescale(factor)
        if self._order:
            self._order.rescale(factor)
        for own in self._apart or ():
            own._rescale(unit)

    def __repr__(self) -> str:
        return f"<Summary of {self.rows:,} rows>"

    def dump_state(self) -> dict[str, Any]:
        return {
            "rows": self.rows,
            "n_classes": self._n_classes,
            "class_labels": self._class_labels,
            "options": self._options,
            "unit": self._unit,
            "labels": self._labels.labels,
            "tied_weight": self._tied_weight,
            "losses": self._losses,
            "reference_loss": self._reference_loss,
            "class_losses": self._class_losses,
            "main": self._main,
            "classes": self._classes,
            "groups": self._groups,
            "group_sums": self._group_sums,
            "sketches": {name: sketches.dump() for name, sketches in self._sketches.items()},
            "order": self._order and self._order.dump(),
            "apart": self._apart and [own.dump_state() for own in self._apart],
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        n_classes = whole(state["n_classes"], "n_classes", 0, limits.CLASSES)
        self.rows = whole(state["rows"], "rows", 0, 2**62)
        options = [name for name in OPTIONS if name in state["options"]]
        self._prepare(n_classes, list(state["class_labels"]), options, state["labels"], real(state["unit"], "unit", 0))
        self._labels = Places(state["labels"])
        self._tied_weight = real(state["tied_weight"], "tied_weight", 0)
        require(len(self._class_labels) == len(self._classes), "its classes' labels are not one for each")
        self._losses = stored_array(state, "losses", (2,), 0, np.inf)
        self._reference_loss = real(state["reference_loss"], "reference_loss", 0)
        known = state["class_losses"] is not None and n_classes > 2
        self._class_losses = stored_array(state, "class_losses", (n_classes + 1,), 0) if known else None
        self._main = stored_array(state, "main", self._main.shape, 0)
        self._classes = stored_array(state, "classes", self._classes.shape, 0)
        self._groups = stored_array(state, "groups", (len(self._labels), *self._groups.shape[1:]), 0)
        self._group_sums = stored_array(state, "group_sums", (len(self._labels), 2), 0)
        for name, count in self._counts().items():
            self._sketches[name].restore(state["sketches"][name], count)
        if self._order and state["order"]:
            self._order.restore(state["order"])
        elif self.rows:
            self._order = None
        self._apart = state["apart"] and [self._blank_for_a_class() for _ in self._classes]
        require(len(state["apart"] or ()) == len(self._apart or ()), "its classes' summaries are not one for each")
        for own, saved in zip(self._apart or (), state["apart"] or (), strict=True):
            own.restore_state(saved)
        require(bool(self.rows) == bool(self._main[0, :, WEIGHT].any()), "its counts do not add up")


def _blank_sketches(days: bool, cells: int) -> dict[str, Sketches]:
    """Only the whole log is shown by period, so only its sketch must keep the `days` apart."""
    coarse = grids.edges_of(grids.PART_BY_UNIT)
    main = Sketches(grids.edges_of(grids.MAIN_BY_UNIT), days=days)
    parts = {name: Sketches(coarse, cells=cells) for name in ("classes", "groups", "hours by score")}
    return {"main": main, **parts, "hours": Sketches(np.zeros(1))}
