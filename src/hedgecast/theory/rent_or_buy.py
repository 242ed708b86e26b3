"""The rent-or-buy rules across prices, and a case in which an interval is no help."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest, backtest
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import generator
from hedgecast.results import Reported

SURE = 0.87  # Above 0.8, so the calibrated rule acts on it; below 0.9, so a 90% interval must span both kinds.
SIMULATED_ROWS = 20_000


@dataclass(frozen=True, repr=False)
class RentOrBuyStudy(Reported):
    """A backtest at each price on the durations of `source`, and one on a simulated history."""

    source: str
    by_price: tuple[RentOrBuyBacktest, ...]
    high_variance: RentOrBuyBacktest


def rent_or_buy(
    durations: Floats, score: Floats, prices: Sequence[float], source: str, seed: int, **options: Any
) -> RentOrBuyStudy:
    """Backtest the rules at each price. `options` go to `backtest`."""
    tests = tuple(backtest(durations, score, price=price, **options) for price in prices)
    return RentOrBuyStudy(source, tests, _high_variance(seed))


def _high_variance(seed: int) -> RentOrBuyBacktest:
    rng = generator(seed, "high variance")
    chance = rng.choice([1 - SURE, SURE], SIMULATED_ROWS)
    short = rng.uniform(0, 0.5, SIMULATED_ROWS)
    long = rng.uniform(2, 4, SIMULATED_ROWS)
    return backtest(np.where(rng.random(SIMULATED_ROWS) < chance, long, short), chance, price=1)
