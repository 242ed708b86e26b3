"""A watch on whether one outcome arrives sooner than the other, which biases whatever learns on arrival."""

import warnings

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.times import Unit

FEWEST_OUTCOMES = 30
WORRYING_RATIO = 2.0
STANDARD_ERRORS = 4.0


class Lags:
    def __init__(self, n_classes: int) -> None:
        # For each outcome: count, sum and sum of squares. Lists, since a live stream adds one at a time.
        self.sums = [[0.0, 0.0, 0.0] for _ in range(n_classes)]
        self.warned = False

    def add(self, outcome: int, lag: float, unit: Unit) -> None:
        sums = self.sums[outcome]
        sums[0] += 1
        if lag:
            sums[1] += lag
            sums[2] += lag * lag
            if not sums[0] % 32:
                self._check(unit)

    def add_many(self, outcomes: Ints, lags: Floats, unit: Unit) -> None:
        added = np.column_stack([np.bincount(outcomes, w, len(self.sums)) for w in (None, lags, lags * lags)])
        self.sums = (self.sums + added).tolist()
        self._check(unit)

    def _check(self, unit: Unit) -> None:
        seen = [
            (total / n, max(squares / n - (total / n) ** 2, 0) / n, outcome)
            for outcome, (n, total, squares) in enumerate(self.sums)
            if n >= FEWEST_OUTCOMES
        ]
        if self.warned or len(seen) < 2:
            return
        (short, short_noise, early), (long, long_noise, late) = min(seen), max(seen)
        if long > WORRYING_RATIO * short and long - short > STANDARD_ERRORS * (short_noise + long_noise) ** 0.5:
            self.warned = True
            units = {"rows": " rows", "dates": " seconds", "numbers": ""}[unit]
            warnings.warn(
                f"outcome {early} is known after a lag of {short:,.1f}{units} on average and outcome {late} after "
                f"{long:,.1f}, so learning on arrival is biased: set settle_after to an age by which both are known",
                stacklevel=1,
            )
