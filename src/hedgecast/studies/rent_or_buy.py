"""The rent-or-buy rules across prices, and a case in which an interval is no help."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest, backtest
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import generator
from hedgecast.measure.display import Block, Grid, Reported, figure

SURE = 0.87  # Above 0.8, so the calibrated rule acts on it; below 0.9, so a 90% interval must span both kinds.
SIMULATED_ROWS = 20_000


@dataclass(frozen=True, repr=False)
class RentOrBuyStudy(Reported):
    verdict: str
    next_step: str
    source: str
    by_price: tuple[RentOrBuyBacktest, ...]
    high_variance: RentOrBuyBacktest

    _title = "Rent or buy across prices"

    def _blocks(self) -> list[Block]:
        tests = (*self.by_price, self.high_variance)
        header = ["Rule", *(f"b = {test.break_even:g}" for test in self.by_price), "High variance"]
        each = zip(*(test.rules for test in tests), strict=True)
        rows = [[rules[0].name, *(rule.mean_ratio for rule in rules)] for rules in each]
        return [
            f"{self.verdict} {self.next_step}",
            Grid("Mean ratio to hindsight at each break-even time b, with 95% intervals", header, rows),
            f"{self.source}: fitted on the first {tests[0].fit_rows:,} rows, and tested on the last "
            f"{tests[0].test_rows:,}. The last column is simulated: a need ends before b/2 or lasts beyond 2b, and the "
            f"score tells which {SURE:.0%} of the time. A 90% interval must span both kinds, so the conformal rule "
            "falls back to breaking even.",
        ]


def rent_or_buy(
    durations: Floats, score: Floats, prices: Sequence[float], source: str, seed: int, **options: Any
) -> RentOrBuyStudy:
    tests = tuple(backtest(durations, score, price=price, **options) for price in prices)
    findings = []
    for test in tests:
        ratios = {rule.name: rule.mean_ratio.value for rule in test.rules}
        best = min(ratios, key=ratios.__getitem__)
        gain = ratios["break-even"] - ratios["calibrated"]
        calibration = f"gains {figure(gain)}" if gain > 0 else "gains nothing"
        findings.append(f"At b = {test.break_even:g}, {best} is best, and the calibrated rule {calibration}.")
    step = "For your own price, run `hedgecast rent-or-buy`."
    return RentOrBuyStudy(" ".join(findings), step, source, tests, _high_variance(seed))


def _high_variance(seed: int) -> RentOrBuyBacktest:
    rng = generator(seed, "high variance")
    chance = rng.choice([1 - SURE, SURE], SIMULATED_ROWS)
    short, long = rng.uniform(0, 0.5, SIMULATED_ROWS), rng.uniform(2, 4, SIMULATED_ROWS)
    return backtest(np.where(rng.random(SIMULATED_ROWS) < chance, long, short), chance, price=1)
