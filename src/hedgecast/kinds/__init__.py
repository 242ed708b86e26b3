"""What a forecast is of. An algorithm declares its kind, and streams, ledgers and backtests ask that."""

from hedgecast.kinds.classes import Binary, Classes
from hedgecast.kinds.duration import Duration
from hedgecast.kinds.kind import Kind
from hedgecast.kinds.quantiles import Quantiles
from hedgecast.kinds.quantity import Quantity

__all__ = ["Binary", "Classes", "Duration", "Kind", "Quantiles", "Quantity"]
