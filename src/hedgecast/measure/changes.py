"""When a series of batches began to go wrong, and by how much, by maximum likelihood in bounded memory.

For a change of a known size, the likeliest start is where Page's CUSUM last left zero. So each series keeps one for
each of a few sizes, and the start that fits best with a size of its own is taken.
"""

import numpy as np

from hedgecast.inputs.arrays import Bools, Floats

SIZES = np.array([0.4, 1, 2.5, 6, 15, -0.4, -1, -2.5, -6, -15])  # In standard deviations of one batch's sum.
# The layers of `runs`: the CUSUM, the date on which it left zero, and the sums since.
EVIDENCE, BEGAN, RESIDUAL, VARIANCE, ROWS = range(5)


class Changes:
    """`runs` has a layer for each of those, a row for each series, and a column for each size."""

    def __init__(self, n_series: int) -> None:
        self.runs = np.zeros((5, n_series, len(SIZES)))

    def make_room(self, n_series: int) -> None:
        """Add series."""
        self.runs = np.pad(self.runs, ((0, 0), (0, n_series), (0, 0)))

    def add(self, series: Bools, residual: Floats, variance: Floats, rows: Floats, dates: Floats) -> None:
        """Take one batch of each of these series."""
        runs = self.runs[:, series]
        is_new = runs[EVIDENCE] == 0
        runs[BEGAN] = np.where(is_new, dates[:, None], runs[BEGAN])
        runs[RESIDUAL:] = np.where(is_new, 0, runs[RESIDUAL:]) + np.stack((residual, variance, rows))[:, :, None]
        sigmas = residual / np.sqrt(variance)
        runs[EVIDENCE] = np.maximum(runs[EVIDENCE] + SIZES * (sigmas[:, None] - SIZES / 2), 0)
        self.runs[:, series] = runs

    def likeliest(self, series: int, sign: int) -> tuple[float, float | None]:
        """The date of a change in this direction, and the mean residual since."""
        _, began, residual, variance, rows = self.runs[:, series, SIZES * sign > 0]
        best = int(np.argmax(sign * residual / np.sqrt(np.maximum(variance, 1e-300))))
        return float(began[best]), float(residual[best] / rows[best]) if rows[best] > 0 else None
