"""A watch on whether one outcome arrives sooner than the other, which biases whatever learns on arrival."""

import warnings
from collections import defaultdict

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import SECONDS_IN, Unit

FEWEST_OUTCOMES = 30
CHECK_EVERY = 32
WORRYING_RATIO = 2.0
STANDARD_ERRORS = 4.0


def _no_lags() -> list[float]:
    return [0.0, 0.0, 0.0]


class Lags:
    """For each outcome, the count, the sum and the sum of squares of the times that it took to come."""

    def __init__(self, table: Floats | None = None, warned: bool = False) -> None:
        # These are lists, since a live stream adds one lag at a time.
        self.sums: dict[float, list[float]] = defaultdict(
            _no_lags, {} if table is None else dict(enumerate(table.tolist()))
        )
        self.warned = warned
        self.is_worth_checking = False

    def table(self, n_classes: int) -> Floats:
        """The sums, with one row per outcome."""
        return np.array([self.sums[outcome] for outcome in range(n_classes)])

    def add(self, outcome: float, lag: float) -> None:
        """Note one lag. An outcome that is a quantity has no class to compare with another."""
        if type(outcome) is float:
            return
        sums = self.sums[outcome]
        sums[0] += 1
        sums[1] += lag
        sums[2] += lag * lag
        if not sums[0] % CHECK_EVERY:
            self.is_worth_checking = True

    def add_many(self, outcomes: Ints, lags: Floats) -> None:
        """Note many."""
        if not len(outcomes) or outcomes.dtype.kind == "f":
            return
        added = np.column_stack([np.bincount(outcomes, weights) for weights in (None, lags, lags * lags)])
        for outcome in np.flatnonzero(added[:, 0]).tolist():
            self.sums[outcome] = (self.sums[outcome] + added[outcome]).tolist()
        self.is_worth_checking = True

    def check(self, unit: Unit) -> None:
        """Warn, once, if the mean lags differ by much, and by more than noise."""
        if not self.is_worth_checking:
            return
        self.is_worth_checking = False
        seen = [
            (total / count, max(squares / count - (total / count) ** 2, 0) / count, outcome)
            for outcome, (count, total, squares) in self.sums.items()
            if count >= FEWEST_OUTCOMES
        ]
        if self.warned or len(seen) < 2:
            return
        short, short_variance, early = min(seen)
        long, long_variance, late = max(seen)
        if long > WORRYING_RATIO * short and long - short > STANDARD_ERRORS * (short_variance + long_variance) ** 0.5:
            self.warned = True
            warnings.warn(
                f"outcome {early} is known after a lag of {_length(short, unit)} on average and outcome {late} after "
                f"{_length(long, unit)}, so learning on arrival is biased: set settle_after to an age by which both "
                "are known, or give each row's own deadline as settle_at (--settle-after, --settle-at)",
                stacklevel=1,
            )


def _length(lag: float, unit: Unit) -> str:
    """A lag in the largest unit that it holds twice."""
    if unit != "dates":
        return f"{lag:,.1f}" + " rows" * (unit == "rows")
    name = max(
        (name for name, seconds in SECONDS_IN.items() if lag >= 2 * seconds),
        key=SECONDS_IN.__getitem__,
        default="seconds",
    )
    return f"{lag / SECONDS_IN[name]:,.{0 if lag >= 10 * SECONDS_IN[name] else 1}f} {name}"
