"""All that a forecaster of your own needs. docs/architecture.md has the steps."""

from hedgecast.jit import kernel
from hedgecast.stream.algorithm import FORECAST, SCORE, Algorithm, Assessment, Counts, Kernels

__all__ = ["FORECAST", "SCORE", "Algorithm", "Assessment", "Counts", "Kernels", "kernel"]
