"""Full calibration for many classes, at a very long horizon."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import OnExpiry, Unscored
from hedgecast.online.kernels import tree
from hedgecast.online.results import Status

ENDLESS = 2**62  # No stream gets this far, so longer blocks need not be told apart.


def tree_bound(n_classes: int, branching: float, depth: float, hold: float, smoothing: bool = False) -> float:
    """The expected error of the drawn forecasts at the horizon. With an endless `hold`, that of the distributions."""
    learning = (4 if smoothing else 2) * (1 + math.log(branching)) / branching
    drawing = math.sqrt(2 * n_classes / (depth * hold)) / (1 - 1 / math.sqrt(branching))
    return math.sqrt(2 * math.log(n_classes) / depth) + learning + drawing


class TreeCal(Unscored):
    """Calibrated in full after `K^O(1/ε²)` rounds (Fishelson, Golowich, Mohri, Schneider 2025), and blind to any model.

    Each of `depth` levels cuts time into blocks, `branching` to a block of the level above, and forecasts the mean
    outcome of the finished ones under the current parent. One level is drawn each round. At any horizon that can
    be run, the error is large: for practical work use `MulticlassRecalibrator`.

    - `smoothing`: mix each forecast towards uniform (Peng 2025), so that no class gets 0.
    - `hold`: keep each distribution for this many rounds. The bound for the distributions then carries over to
      the drawn forecasts.

    Past its `horizon` it starts a new tree, so the bound holds again at each multiple. See `Forecaster` for the
    methods and the other options.

    >>> TreeCal(n_classes=2, branching=4, depth=1).replay(y=[0, 1, 1, 0, 0])[:, 1].round(2)
    array([0.5 , 0.  , 0.5 , 0.67, 0.5 ])
    """

    _kernel = tree

    def __init__(
        self,
        *,
        n_classes: int,
        branching: int = 8,
        depth: int = 4,
        smoothing: bool = False,
        hold: int = 1,
        seed: int | None = None,
        settle_after: Age | None = None,
        expire_after: Age | None = None,
        on_expiry: OnExpiry = "drop",
    ) -> None:
        self.n_classes = self._n_classes = whole(n_classes, "n_classes", 2, limits.CLASSES)
        super().__init__(seed, settle_after, expire_after, on_expiry)
        self.branching, self.depth = whole(branching, "branching", 2, ENDLESS), whole(depth, "depth", 1, limits.DEPTH)
        self.smoothing, self.hold = bool(choice(smoothing, "smoothing", (False, True))), whole(hold, "hold", 1, ENDLESS)
        sizes = [min(self.hold * self.branching**power, ENDLESS) for power in range(self.depth, -1, -1)]
        self._width = self.n_classes + 2
        seen, held, bias = (np.zeros((self.depth, self.n_classes)) for _ in range(3))
        self._state = (seen, held + 1 / self.n_classes, bias, np.array([0.0, 0.0, self.smoothing]), np.array(sizes))

    @property
    def horizon(self) -> int:
        """The rounds in one tree: `hold · branching ** depth`."""
        return int(self.hold * self.branching**self.depth)

    def _measure(self, counts: Status) -> Status:
        rounds = max(counts.resolved, 1)
        error = (self._state[3][tree.CLOSED_ERROR] + np.abs(self._state[2]).sum()) / rounds
        unfinished = rounds % self.horizon / rounds
        bound = tree_bound(self.n_classes, self.branching, self.depth, self.hold, self.smoothing)
        if self._book.expired:  # A dropped row leaves a hole in its block.
            unfinished = 1
        return self._without_delay(replace(counts, error=float(error)), (1 - unfinished) * bound + 2 * unfinished)

    def _ranges(self) -> dict[str, tuple[int, Any, Any]]:
        issued = self._book.issued
        return {
            "seen": (0, 0, issued),
            "held": (1, 0, 1),
            "bias": (2, -issued, issued),
            "dials": (3, [issued, 0, self.smoothing], [issued, 3 * issued, self.smoothing]),
        }

    def _memo_range(self) -> tuple[Floats, Floats]:
        return np.zeros(self._width), np.append(np.ones(self.n_classes), [ENDLESS, self.depth - 1])
