"""A released import path."""

from hedgecast.ledger.results import Observed

__all__ = ["Observed"]
