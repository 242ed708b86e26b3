"""One uniform number for each forecast, fixed by the seed and the forecast's id alone."""

import functools

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.options import seed_sequence

AHEAD = 1024


class Draws:
    """The draws of one forecaster. Without a seed, `entropy` is fresh, and saving it keeps the draws."""

    def __init__(self, seed: int | None, purpose: str = "forecasts") -> None:
        self.entropy = int(np.random.SeedSequence(seed).entropy)  # type: ignore[arg-type]
        self._sequence = seed_sequence(self.entropy, purpose)
        self.ahead: list[float] = []
        self._latest: tuple[int, Floats] = 0, np.empty(0)

    @functools.cached_property
    def for_exploring(self) -> "Draws":
        """A second draw for each forecast, which has nothing to do with its first."""
        return Draws(self.entropy, "exploring")

    def many(self, start: int, count: int) -> Floats:
        """The draws for `count` forecasts, from the id `start` on."""
        self.ahead = []  # These were for ids that have now been used.
        return np.random.Generator(np.random.PCG64(self._sequence).advance(start)).random(count)

    def of_ids(self, ids: Ints) -> Floats:
        """The draws for rising ids, which may have gaps."""
        if not len(ids):
            return np.empty(0)
        first, drawn = self._latest
        if ids[0] < first or ids[-1] >= first + len(drawn):  # Starting a generator takes longer than a small batch.
            self._latest = first, drawn = int(ids[0]), self.many(int(ids[0]), int(ids[-1] - ids[0]) + AHEAD)
        self.ahead = []
        return drawn[ids - first]

    def coins(self, start: int, count: int) -> Ints:
        """A 0 or 1 for each forecast, which has nothing to do with its draw."""
        tosses = np.random.PCG64(seed_sequence(self.entropy, "ties")).advance(start)
        return (np.random.Generator(tosses).random(count) < 0.5).astype(np.int64)

    def refill(self, start: int) -> float:
        """The draw for the id `start`. Those of the next ids are put in `ahead`, to be popped one by one."""
        self.ahead = self.many(start, AHEAD)[::-1].tolist()
        return float(self.ahead.pop())


class HashedDraws(Draws):
    """Draws that are a hash of the id and of a `salt`. A time-out uses these, as its saved files hold only that."""

    def __init__(self, seed: int | None) -> None:
        super().__init__(seed)
        self.salt = int(seed_sequence(self.entropy, "time-outs").generate_state(1)[0])

    def many(self, start: int, count: int) -> Floats:
        self.ahead = []
        return np.asarray((shuffled(np.arange(count) + start + self.salt) >> np.uint64(11)) / 2.0**53)


def shuffled(ids: Ints) -> NDArray[np.uint64]:
    """A number for each id, whose order has nothing to do with that of the ids (SplitMix64)."""
    mixed = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.asarray((mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB))
