"""Working a queue whose priorities show only once a case is opened."""

from hedgecast.decide.triage.backtesting import backtest

__all__ = ["backtest"]
