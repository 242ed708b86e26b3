"""What acting on an audit's forecasts costs, and how much of that a repair would save."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hedgecast.decide import reviews
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.sample import Sample
from hedgecast.measure.conclusions import COST_SHARE
from hedgecast.measure.findings import DecisionCost
from hedgecast.measure.tally import Tally

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision

GAP_BINS = 2000


def cost_in_audit(
    decision: "Decision", tally: Tally | None, sample: Sample | None, amounts: Floats | None = None
) -> DecisionCost:
    """From the tally of a binary forecast, and otherwise from the rows."""
    if tally is None:
        if sample is None:
            raise InputError("a summary of several classes does not keep what a decision needs: use review")
        totals = reviews.totals_of(decision.table, sample, decision.choose(sample.p, amounts), amounts)
        review = reviews.review_of(decision.table, totals)
        return DecisionCost(review.cost, max(review.swap_regret, saving_by_repair(decision, sample, amounts)))

    table = (
        tuple(map(tuple, (0.0 - decision.utility[decision.numbers_of(decision.ladder)]).tolist()))
        if len(decision.ladder) == 2
        else ()
    )
    thresholds = tuple(decision.thresholds.tolist())
    costs = _cost(decision, tally, tally.score), _avoidable(decision, tally)
    harmful_gap = _harmful_gap(decision, tally)
    return DecisionCost(*costs, thresholds, table, harmful_gap, decision.ladder, partial(_avoidable, decision))


def _cost(decision: "Decision", rows: Tally, forecast: Floats) -> float:
    no, yes = decision.utility[decision.choose(forecast)].T
    return 0.0 - float((no @ (rows.weight - rows.positive) + yes @ rows.positive) / rows.weight.sum())


def _avoidable(decision: "Decision", tally: Tally) -> float:
    levels = tally.isotonic()
    return max(_cost(decision, tally, tally.score) - _cost(decision, levels, levels.rate), 0.0)


def saving_by_repair(
    decision: "Decision", sample: Sample, amounts: Floats | None, tallies: Sequence[Tally] = ()
) -> float:
    """The mean saving of acting on the isotonic regression of the outcomes on their forecasts.

    That is of these very rows, or else of the `tallies` of a whole log, with one for each of several classes.
    """
    views = [sample] if decision.n_classes == 2 else list(map(sample.one_against_rest, range(decision.n_classes)))

    def repaired(view: Sample, tally: Tally) -> Floats:
        starts = tally.isotonic_starts()
        return np.asarray(tally.pooled(starts).rate[np.searchsorted(tally.score[starts[1:]], view.p, side="right")])

    better = np.column_stack(list(map(repaired, views, tallies or map(Tally.of, views))))
    better = better[:, 0] if decision.n_classes == 2 else (better + 1e-12) / (better + 1e-12).sum(axis=1, keepdims=True)
    given, mended = (decision.costs_of(sample.y, p, amounts) for p in (sample.p, better))
    return sample.mean(given - mended)


def _harmful_gap(decision: "Decision", tally: Tally) -> float | None:
    """The least shift of the true rates at which acting on the forecasts loses COST_SHARE of what it costs."""
    bins = tally.pooled(tally.quantile_starts(GAP_BINS))
    no, yes = decision.relative_utility[decision.numbers_of(decision.ladder)].T
    played = np.searchsorted(decision.thresholds, bins.score, side="right")

    def values(rates: Floats) -> Floats:
        return np.asarray(no + np.multiply.outer(rates, yes - no))

    def loss(shift: float) -> float:
        shifted = values(np.clip(bins.score + shift, 0, 1))
        return float(bins.weight @ (shifted.max(axis=1) - shifted[np.arange(len(bins)), played]))

    # The cost is counted from what foresight would pay, so that adding a constant to the table changes nothing.
    matters = COST_SHARE * -float(bins.weight @ values(bins.score).max(axis=1))
    if not matters > 0:
        return None
    gaps = np.geomspace(1e-9, 1, 400)
    place = bisect_right(gaps, matters, key=lambda gap: max(loss(gap), loss(-gap)))
    return float(gaps[min(place, len(gaps) - 1)])
