"""A released import path."""

from hedgecast.ledger.journal import Entry
from hedgecast.ledger.results import Alarm, LedgerStatus, VersionStatus

__all__ = ["Alarm", "Entry", "LedgerStatus", "VersionStatus"]
