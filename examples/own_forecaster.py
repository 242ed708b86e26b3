"""Two forecasters of your own. Each can be saved, backtested and kept in a ledger like any other.

The first is of a yes or a no: the observed rate in each bin of the score. The second is of a real number.
"""

from typing import NamedTuple

import numpy as np

import hedgecast as hc
from hedgecast.online.algorithm import FORECAST, SCORE, Algorithm, Assessment, Kernels, Quantity, kernel


class State(NamedTuple):
    """For each bin: the outcomes seen, the yeses among them, and the sum of outcome less forecast."""

    rows: np.ndarray
    yeses: np.ndarray
    bias: np.ndarray


@kernel
def bin_of(state, record):
    return min(int(record[SCORE] * len(state.rows)), len(state.rows) - 1)


@kernel
def issue(state, record, draw, most_open):
    # The score counts as one more outcome, so an empty bin leaves it as it is.
    place = bin_of(state, record)
    record[FORECAST] = (state.yeses[place] + record[SCORE]) / (state.rows[place] + 1)
    return record[FORECAST]


@kernel
def distribution(state, record, most_open):
    return np.array([issue(state, record, 0.0, most_open)]), np.ones(1)


@kernel
def update(state, record, outcome, n_open):
    place = bin_of(state, record)
    state.rows[place] += 1
    state.yeses[place] += outcome
    state.bias[place] += outcome - record[FORECAST]


class Counting(Algorithm):
    kernels = Kernels(distribution, issue, update)

    def __init__(self, bins):
        self.state = State(np.zeros(bins), np.zeros(bins), np.zeros(bins))

    def assess(self, counts):
        return Assessment(error=np.abs(self.state.bias).sum() / max(counts.resolved, 1))

    def ranges(self, counts):
        return {"rows": (0, counts.issued), "yeses": (0, self.state.rows), "bias": (-counts.issued, counts.issued)}


@hc.register
class BinRates(hc.Forecaster):
    def __init__(self, *, bins=10, seed=None, settle_after=None, expire_after=None, on_expiry="drop"):
        if bins < 1:
            raise hc.InputError(f"bins must be 1 or more, not {bins}")
        self.bins = bins
        super().__init__(
            Counting(bins), seed=seed, settle_after=settle_after, expire_after=expire_after, on_expiry=on_expiry
        )


class Level(NamedTuple):
    """The model's recent mean error."""

    shift: np.ndarray
    speed: np.ndarray


@kernel
def issue_shifted(state, record, draw, most_open):
    record[FORECAST] = record[SCORE] + state.shift[0]
    return record[FORECAST]


@kernel
def update_shift(state, record, outcome, n_open):
    state.shift[0] += state.speed[0] * (outcome - record[SCORE] - state.shift[0])


class Shifting(Algorithm):
    kind = Quantity()  # Its scores, forecasts and outcomes are any numbers, and it is judged by its squared error.
    kernels = Kernels(None, issue_shifted, update_shift)

    def __init__(self, memory):
        self.state = Level(np.zeros(1), np.array([1 / memory]))

    def assess(self, counts):
        return Assessment(error=float("nan"))


@hc.register
class RecentError(hc.Forecaster):
    """Adds to a model's forecast of a number its mean error over about the last `memory` outcomes."""

    def __init__(self, *, memory=50, seed=None, settle_after=None, expire_after=None):
        if memory < 1:
            raise hc.InputError(f"memory must be 1 or more, not {memory}")
        self.memory = memory
        super().__init__(Shifting(memory), seed=seed, settle_after=settle_after, expire_after=expire_after)


if __name__ == "__main__":
    log = hc.flights()
    forecaster = BinRates(bins=20)
    forecasts = forecaster.replay(log["p"], log["late"], issued_at=log["issued_at"], known_at=log["known_at"])
    print(hc.brier_score(log["late"], forecasts))
    hc.save(forecaster, "bin_rates.json")
    print(hc.load("bin_rates.json").status())

    # A thermometer's forecasts run two degrees too warm.
    rng = np.random.default_rng(0)
    degrees = np.round(rng.normal(0, 5, 2000))
    print(hc.backtest(RecentError(), degrees + rng.normal(2, 1, 2000), degrees, delay=3).verdict)
