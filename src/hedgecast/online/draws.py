"""One uniform number for each forecast, fixed by the seed and the forecast's id alone."""

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.options import seed_sequence

AHEAD = 1024


class Draws:
    """The draws of one forecaster. Without a seed, `entropy` is fresh, and saving it keeps the draws."""

    def __init__(self, seed: int | None) -> None:
        self.entropy = int(np.random.SeedSequence(seed).entropy)  # type: ignore[arg-type]
        self._sequence = seed_sequence(self.entropy, "forecasts")
        self.ahead: list[float] = []

    def many(self, start: int, count: int) -> Floats:
        """The draws for `count` forecasts, from the id `start` on."""
        self.ahead = []  # These were for ids that have now been used.
        return np.random.Generator(np.random.PCG64(self._sequence).advance(start)).random(count)

    def coins(self, start: int, count: int) -> Ints:
        """A 0 or 1 for each forecast, which has nothing to do with its draw."""
        tosses = np.random.PCG64(seed_sequence(self.entropy, "ties")).advance(start)
        return (np.random.Generator(tosses).random(count) < 0.5).astype(np.int64)

    def refill(self, start: int) -> float:
        """The draw for the id `start`. Those of the next ids are put in `ahead`, to be popped one by one."""
        self.ahead = self.many(start, AHEAD)[::-1].tolist()
        return self.ahead.pop()
