"""A released import path."""

from hedgecast.ledger.results import Forecasts

__all__ = ["Forecasts"]
