"""Streams in which an action hides the outcome, for tests and benchmarks."""

from dataclasses import dataclass

import numpy as np

import hedgecast as hc

DELAY = 3  # Days.
BLOCKING = {"allow": [0, 70], "block": [30, 0]}
BY_AMOUNT = {"allow": [0, "amount"], "block": ["0.4*amount", 0]}


@dataclass
class Payments:
    day: np.ndarray
    score: np.ndarray
    rate: np.ndarray
    fraud: np.ndarray
    amount: np.ndarray

    def data_for(self, decision, rows=slice(None)):
        return {"amount": self.amount[rows]} if decision.columns else None

    def cost(self, decision, actions, expected=False):
        """Each row's, by what happened or else by its true rate."""
        if_no, if_yes = np.zeros((2, len(actions)))
        for action, cells in zip(decision.actions, decision.table.cells(-1), strict=True):
            for costs, cell in zip((if_no, if_yes), cells, strict=True):
                each = float(cell.partition("*")[0]) * self.amount if isinstance(cell, str) else cell
                costs += each * (actions == action)
        return if_no + (self.rate if expected else self.fraud) * (if_yes - if_no)


def payments(seed, days=120, daily=500, trap_from=None, spread=1.0, shocks=0.0):
    """Calibrated scores from Beta(1, 7). From the day of the trap on, those of 0.3 and above have a rate of 2%."""
    rng = np.random.default_rng(seed)
    day = np.arange(days * daily) // daily
    score = rng.beta(1, 7, len(day))
    rate = score + shocks * rng.choice([-1, 1], days)[day] * score * (1 - score)
    if trap_from is not None:
        rate = np.where((day >= trap_from) & (score >= 0.3), 0.02, rate)
    return Payments(day, score, rate, (rng.random(len(day)) < rate).astype(int), rng.lognormal(4, spread, len(day)))


def hiding(costs=BLOCKING):
    return hc.Decision.from_costs(costs, hides="block")


def replayed(forecaster, log):
    """The forecasts, with each outcome known after the delay."""
    data = log.data_for(forecaster.decision)
    return forecaster.replay(log.score, log.fraud, issued_at=log.day, known_at=log.day + DELAY - 0.5, data=data)


def run_daily(book, decision, log, each_day=None):
    """Report the outcomes that the actions showed, and then forecast. Return the actions."""
    actions = np.full(len(log.day), "", object)
    for today in range(log.day[-1] + 1 + DELAY):
        if len(seen := np.flatnonzero((log.day == today - DELAY) & (actions != "block"))):
            book.observe_many(seen, log.fraud[seen], at=today)
        if len(new := np.flatnonzero(log.day == today)):
            actions[new] = book.forecast_many(new, log.score[new], data=log.data_for(decision, new), at=today).action
        if each_day:
            each_day(today)
    return actions
