"""When to stop paying as you go: rules that turn a prediction into a buy time, and what each guarantees.

Renting costs `rent` a unit of time and buying costs `price`, so `b = price / rent` is the break-even time. A need
that lasts Z, met with the buy time k, costs `rent·Z` if `Z ≤ k`, and otherwise `rent·k + price`. Hindsight pays
`rent·min(Z, b)`. Throughout, `p` is the chance that the need outlasts b. Each rule returns buy times, in the
durations' unit, and each guarantee is a ratio to what hindsight pays.

>>> from hedgecast.decide import rent_or_buy as rb
>>> buy_time = rb.calibrated([0.5, 0.9], price=30)
>>> buy_time.round(1)
array([30., 10.])
>>> rb.competitive_ratio([20, 90], buy_time, price=30).round(2)
array([1.  , 1.33])
"""

from hedgecast.decide.rent_or_buy.backtesting import backtest
from hedgecast.decide.rent_or_buy.guarantees import (
    binary_bound,
    calibrated_bound,
    conformal_bound,
    hard_distribution,
    lower_bound,
    overall_bound,
    randomized_bound,
    randomized_worst_ratio,
    worst_ratio,
)
from hedgecast.decide.rent_or_buy.live_backtesting import backtest_live
from hedgecast.decide.rent_or_buy.rules import (
    binary,
    break_even,
    calibrated,
    conformal,
    conformal_intervals,
    randomized,
    trust,
)
from hedgecast.decide.rent_or_buy.terms import competitive_ratio, cost

__all__ = [
    "backtest",
    "backtest_live",
    "binary",
    "binary_bound",
    "break_even",
    "calibrated",
    "calibrated_bound",
    "competitive_ratio",
    "conformal",
    "conformal_bound",
    "conformal_intervals",
    "cost",
    "hard_distribution",
    "lower_bound",
    "overall_bound",
    "randomized",
    "randomized_bound",
    "randomized_worst_ratio",
    "trust",
    "worst_ratio",
]
