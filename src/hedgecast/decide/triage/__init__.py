"""Working a queue whose priorities show only once a case is opened."""

from hedgecast.decide.triage.backtesting import backtest
from hedgecast.decide.triage.replaying import backtest_queue

__all__ = ["backtest", "backtest_queue"]
