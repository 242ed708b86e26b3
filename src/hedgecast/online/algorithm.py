"""All that a forecaster of your own needs. docs/architecture.md has the steps."""

from hedgecast.jit import kernel
from hedgecast.kinds import Binary, Classes, Kind, Quantity
from hedgecast.stream.algorithm import Algorithm, Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.records import FORECAST, SCORE

__all__ = [
    "FORECAST",
    "SCORE",
    "Algorithm",
    "Assessment",
    "Binary",
    "Classes",
    "Counts",
    "Kernels",
    "Kind",
    "Quantity",
    "kernel",
]
