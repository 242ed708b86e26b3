"""Working a queue whose priorities show only once a case is opened."""

from hedgecast.decide.triage.backtesting import backtest
from hedgecast.decide.triage.replaying import replay

__all__ = ["backtest", "replay"]
