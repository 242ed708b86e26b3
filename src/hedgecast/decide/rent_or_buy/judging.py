"""What the two backtests of buy times share: the split of a history, and the judging of rules on its later part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.backtesting.runner import Backtest, Policy, Standings
from hedgecast.decide.rent_or_buy.learned import Objective
from hedgecast.decide.rent_or_buy.terms import over_hindsight, time_paid
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats
from hedgecast.inputs.options import fraction, whole
from hedgecast.inputs.times import moments
from hedgecast.measure.intervals import Estimate
from hedgecast.saving import require

FEWEST_STEPS = 20  # Between different durations, before their all going one way looks like sorting.
SORTED_SHARE = 0.95


@dataclass(frozen=True)
class RuleResult:
    """One rule on the test rows. `worst_ratio` is the largest seen, and `cap` the largest possible.

    `bound` is the guarantee for the expected ratio. `saving` is the cut in total cost from breaking even.
    """

    name: str
    mean_ratio: Estimate
    total_cost: Estimate
    saving: Estimate
    worst_ratio: float
    cap: float
    bound: float | None


class Rule(NamedTuple):
    """What a rule `paid` in each test row, in rented time, with the `cap` on a ratio and the `bound` on its mean."""

    name: str
    paid: Floats
    cap: Floats | float
    bound: Floats | float | None = None


class Split(NamedTuple):
    """A history's rows to fit on (`past`), their durations as `known` at the split, and the rows to `test` on."""

    past: Bools
    known: Floats
    test: Bools

    @classmethod
    def of(
        cls, lengths: Floats, b: Floats, fit_share: float, delay: int, issued_at: ArrayLike | None, known_at: Any
    ) -> Self:
        """Split by time. The fit sees a duration only if it was known by then."""
        require(
            known_at is None or issued_at is not None, "known_at needs issued_at, the time at which each need began"
        )
        require(not whole(delay, "delay") or known_at is None, "pass delay= or known_at=, not both")
        began, unit = (np.arange(len(lengths)), "numbers") if issued_at is None else moments(issued_at, "issued_at")
        _refuse_if_sorted(lengths[np.argsort(began, kind="stable")])
        place = int(fraction(fit_share, "fit_share") * len(began))
        split = np.partition(began, place)[place]
        past = began < split
        if delay:
            past[np.argsort(began, kind="stable")[max(np.count_nonzero(past) - delay, 0) :]] = False
        if known_at is not None:
            ended, known_unit = moments(known_at, "known_at", never=True)
            require(
                known_unit == unit, f"issued_at holds {unit} and known_at holds {known_unit}: use one kind for both"
            )
            # Leaving out the rows still running would leave out the long ones. So go by age: keep those old enough to
            # have shown whether they outlast b, as told by the rows that have ended, whatever the unit of the times.
            lags = ended - began
            short = (ended < split) & (lengths <= b)
            long = (ended < split) & (lengths > b)
            age = max(lags[short].max(initial=0), lags[long].min() if long.any() else 0)
            past &= (split - began > age) & (short | long).any()
            lengths = np.where(ended < split, lengths, np.inf)
        if not past.any():
            raise InputError("no row had ended before the split, so there is nothing to fit on: give a longer history")
        return cls(past, lengths[past], began >= split)


@dataclass(frozen=True)
class LaterRows:
    """The needs on which rules are judged: their `lengths`, their break-even times `b`, and each one's `rent`."""

    lengths: Floats
    b: Floats | float
    rent: Floats | float
    objective: Objective
    backtest: Backtest

    def paid_at(self, buy_time: Floats | float) -> Floats:
        """What buying at these times pays in each row."""
        return time_paid(self.lengths, np.asarray(buy_time), self.b)

    def losses(self, paid: Floats) -> Floats:
        """The same in the objective."""
        return over_hindsight(paid, self.lengths, self.b) if self.objective == "ratio" else self.rent * paid

    def judge(self, rules: Sequence[Rule]) -> tuple[tuple[RuleResult, ...], Standings]:
        """Each rule's figures, and whether the last beats the first, which breaks even."""
        results = tuple(self._result(rule, rules[0]) for rule in rules)
        policies = [
            Policy(rule.name, self.losses(rule.paid), self._facts(result))
            for rule, result in zip(rules, results, strict=True)
        ]
        measure = "Mean ratio" if self.objective == "ratio" else "Mean cost"
        return results, self.backtest.standings(measure, policies, on_trial=policies[-1], rivals=policies[:1])

    def if_it_helps(self, rule: Rule) -> RuleResult | None:
        """A rule's figures, if it beats breaking even by enough to matter."""
        results, standings = self.judge([Rule("break-even", self.paid_at(self.b), 2.0), rule])
        return results[-1] if standings.conclusion == "better" else None

    def _result(self, rule: Rule, break_even: Rule) -> RuleResult:
        ratios = over_hindsight(rule.paid, self.lengths, self.b)
        to_total = self.rent * len(ratios)
        weights = self.backtest.weights
        return RuleResult(
            rule.name,
            mean_ratio=self.backtest.estimate(ratios),
            total_cost=self.backtest.estimate(to_total * rule.paid),
            saving=self.backtest.estimate(to_total * (break_even.paid - rule.paid)),
            worst_ratio=float((ratios if weights is None else ratios[weights > 0]).max()),
            cap=float(np.max(rule.cap)),
            bound=None
            if rule.bound is None
            else float(np.average(rule.bound, weights=weights if np.ndim(rule.bound) else None)),
        )

    def _facts(self, result: RuleResult) -> dict[str, float | None]:
        other = {"Total cost": result.total_cost.value}
        if self.objective == "cost":
            other["Mean ratio"] = result.mean_ratio.value
        return other | {"Bound": result.bound, "Worst ratio": result.worst_ratio, "Cap": result.cap}


def _refuse_if_sorted(lengths: Floats) -> None:
    steps = (lengths[1:] > lengths[:-1]).astype(np.int64) - (lengths[1:] < lengths[:-1])
    changes = np.count_nonzero(steps)
    # A few distinct durations, each in one long run, make few steps.
    is_in_runs = 0 < changes == abs(steps.sum()) and len(lengths) >= 10 * FEWEST_STEPS
    if is_in_runs or (changes >= FEWEST_STEPS and abs(steps.sum()) >= (2 * SORTED_SHARE - 1) * changes):
        raise InputError(
            "the history seems to be sorted by duration, so rules would be fitted on one kind of need and judged on "
            "another: give the time of each need (issued_at=, --issued-at), or put the "
            "rows oldest first. If their order is lost, shuffle them"
        )
