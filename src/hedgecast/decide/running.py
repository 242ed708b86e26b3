"""A decision's review of rows that come in batches."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from hedgecast.decide import reviews
from hedgecast.decide.decision import Decision
from hedgecast.decide.reviews import Review
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, scores
from hedgecast.inputs.sample import Ties, with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import Trials
from hedgecast.measure.order import Order


class Running:
    """A `Review` gathered batch by batch."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        self._totals: Floats | None = None
        self._order = Order(decision.n_classes)
        self._unit = 0.0  # Of the weights there.

    def update(
        self, y: ArrayLike | Trials, p: ArrayLike, sample_weight: ArrayLike | None = None, data: Any = None
    ) -> None:
        """Add rows, whose outcomes are class numbers, or 0.5 for half a yes."""
        decision = self.decision
        ties: Ties | None = "half" if decision.n_classes == 2 else None
        sample = with_zero_weights(y, scores(p), sample_weight, "probability", None, None, ties, is_batch=True)
        if sample.weights is None or sample.weights.any():
            amounts = decision.table.amounts_in(data, p)
            totals = decision.totals_of(sample, decision.choose(sample.p, amounts), amounts)
            totals *= sample.weight_unit
            if sample.weight_unit > self._unit:
                self._order.rescale(self._unit / sample.weight_unit)
                self._unit = sample.weight_unit
            rows = without_zero_weights(sample)
            self._order.add(replace(rows, weights=rows.weight_each * (sample.weight_unit / self._unit)))
            self._totals = totals if self._totals is None else reviews.added_up(self._totals, totals)

    def review(self) -> Review:
        """The review of all the rows so far."""
        if self._totals is None or not self._totals.any():
            raise InputError("no row has both an outcome and a weight above zero")
        return reviews.review_of(self.decision.table, self._totals, self._order.widening)
