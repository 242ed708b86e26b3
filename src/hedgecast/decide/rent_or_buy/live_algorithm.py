"""The algorithm of a `LiveRentOrBuy`. What it issues is a buy time, and an outcome is how long the need lasted."""

import math
import sys
from typing import Any

import numpy as np

from hedgecast.decide.rent_or_buy import live_kernels as loops
from hedgecast.decide.rent_or_buy.terms import stretch_of
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import real
from hedgecast.kinds import Duration
from hedgecast.stream.algorithm import Algorithm, Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.draws import HashedDraws
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges

LARGEST = sys.float_info.max


class TimeOuts(Algorithm):
    """A need that was still going at its buy time has an infinite duration, or any that is longer than that time."""

    kernels = Kernels(None, loops.issue, loops.update)
    kind = Duration()
    learns_on_arrival = True
    record_width = 4
    scale = "score"

    def __init__(
        self,
        break_even: float,
        rent: float,
        max_ratio: float | None,
        by_ratio: bool,
        bins: int,
        memory: float,
        explore: float,
    ) -> None:
        self.break_even = break_even
        self.rent = rent
        self.max_ratio = max_ratio
        terms = np.array([break_even, stretch_of(max_ratio), by_ratio, math.exp(1 / memory), explore])
        self.state = loops.fresh_state(bins, terms)

    def assess(self, counts: Counts) -> Assessment:
        if self.max_ratio is None:
            return Assessment(math.nan, promise="no promise, since the cap is lifted")
        return Assessment(math.nan, promise=f"no need costs over {self.max_ratio:g} times what it would with hindsight")

    def draws_from(self, seed: int | None) -> HashedDraws:
        return HashedDraws(seed)

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        self.refuse_unused(score, groups)
        return np.array([0.0, 0.0 if score is None else real(score, "score"), self.break_even, 0.0])

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        self.refuse_unused(p, groups)
        scores = np.zeros(len(np.atleast_1d(y))) if p is None else self.given_scores(p)

        def start(rows: slice) -> Floats:
            records = np.zeros((rows.stop - rows.start, self.record_width))
            records[:, loops.SCORE] = scores[rows]
            records[:, loops.BREAK_EVEN] = self.break_even
            return records

        return start

    def note_amounts(self, records: Floats, amounts: Floats) -> None:
        records[:, loops.BREAK_EVEN] = amounts[:, 0] / self.rent

    def ranges(self, counts: Counts) -> Ranges:
        least = {"counts": 0, "sums": -1e-9, "bins": 0, "edges": -np.inf, "recent": -np.inf}
        return {name: (low, LARGEST) for name, low in least.items()} | {"scalars": ([0, 0, 1], [2**62, 2**62, 1e50])}

    def record_range(self) -> tuple[Floats, Floats]:
        return np.array([0, -LARGEST, 0, 0]), np.array([np.inf, LARGEST, LARGEST, len(self.state.bins) - 1])
