"""Full calibration for many classes, at a very long horizon."""

import math
from typing import ClassVar

import numpy as np

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import choice, whole
from hedgecast.inputs.times import Age
from hedgecast.online.forecaster import Forecaster
from hedgecast.stream.algorithm import Algorithm, Assessment, Kernels, promise_without_delay
from hedgecast.stream.counts import Counts
from hedgecast.stream.settling import OnExpiry
from hedgecast.stream.storing import Ranges
from hedgecast.theory.kernels import tree

ENDLESS = 2**62  # No stream gets this far, so longer blocks need not be told apart.


def tree_bound(n_classes: int, branching: float, depth: float, hold: float, smoothing: bool = False) -> float:
    """The expected error of the drawn forecasts at the horizon. With an endless `hold`, that of the distributions."""
    learning = (4 if smoothing else 2) * (1 + math.log(branching)) / branching
    drawing = math.sqrt(2 * n_classes / (depth * hold)) / (1 - 1 / math.sqrt(branching))
    return math.sqrt(2 * math.log(n_classes) / depth) + learning + drawing


class Tree(Algorithm):
    """The algorithm of `TreeCal`, which describes its arguments."""

    kernels = Kernels(tree.distribution, tree.issue, tree.update)
    saved_as: ClassVar = {"scalars": "dials"}
    takes_score = False
    gives_vector = True

    def __init__(self, n_classes: int, branching: int, depth: int, smoothing: bool, hold: int) -> None:
        self.n_classes = n_classes
        self.record_width = n_classes + 2
        self.smoothing = smoothing
        self.horizon = hold * branching**depth
        self.bound_at_horizon = tree_bound(n_classes, branching, depth, hold, smoothing)
        self.state = tree.State(
            seen=np.zeros((depth, n_classes)),
            held=np.full((depth, n_classes), 1 / n_classes),
            bias=np.zeros((depth, n_classes)),
            scalars=np.array([0.0, 0.0, smoothing]),
            sizes=np.array([min(hold * branching**power, ENDLESS) for power in range(depth, -1, -1)]),
        )

    def assess(self, counts: Counts) -> Assessment:
        rounds = max(counts.resolved, 1)
        error = (self.state.scalars[tree.CLOSED_ERROR] + np.abs(self.state.bias).sum()) / rounds
        # Nothing is promised for the rounds of a tree that is not finished. A dropped row leaves a hole in its tree.
        unfinished = 1 if counts.expired else rounds % self.horizon / rounds
        return promise_without_delay(float(error), (1 - unfinished) * self.bound_at_horizon + 2 * unfinished, counts)

    def ranges(self, counts: Counts) -> Ranges:
        issued = counts.issued
        return {
            "seen": (0, issued),
            "held": (0, 1),
            "bias": (-issued, issued),
            "scalars": ([issued, 0, self.smoothing], [issued, 3 * issued, self.smoothing]),
        }

    def record_range(self) -> tuple[Floats, Floats]:
        return np.zeros(self.record_width), np.append(np.ones(self.n_classes), [ENDLESS, len(self.state.seen) - 1])


class TreeCal(Forecaster):
    """Calibrated in full after `K^O(1/ε²)` rounds, and blind to any model.

    Each of `depth` levels cuts time into blocks, `branching` to a block of the level above, and forecasts the mean
    outcome of the finished ones under the current parent. One level is drawn each round. At any horizon that can
    be run, the error is large: for practical work use `MulticlassRecalibrator`.

    Past its `horizon` it starts a new tree, so the bound holds again at each multiple.

    Parameters
    ----------
    n_classes : int
        The number of outcomes.
    branching : int, default 8
        The number of blocks in one block of the level above.
    depth : int, default 4
        The number of levels.
    smoothing : bool, default False
        Mix each forecast towards uniform (Peng 2025), so that no class gets 0.
    hold : int, default 1
        Keep each distribution for this many rounds. The bound for the distributions then carries over to the drawn
        forecasts.
    seed, settle_after, expire_after, on_expiry
        As in `Forecaster`.

    References
    ----------
    - Fishelson, Golowich, Mohri and Schneider 2025, "High-dimensional calibration from swap regret".
    - Peng 2025, "High dimensional online calibration in polynomial time".

    Examples
    --------
    >>> TreeCal(n_classes=2, branching=4, depth=1).replay(y=[0, 1, 1, 0, 0])[:, 1].round(2)
    array([0.5 , 0.  , 0.5 , 0.67, 0.5 ])
    """

    takes_score = False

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
        self.n_classes = whole(n_classes, "n_classes", 2, limits.CLASSES)
        self.branching = whole(branching, "branching", 2, ENDLESS)
        self.depth = whole(depth, "depth", 1, limits.DEPTH)
        self.smoothing = bool(choice(smoothing, "smoothing", (False, True)))
        self.hold = whole(hold, "hold", 1, ENDLESS)
        algorithm = Tree(self.n_classes, self.branching, self.depth, self.smoothing, self.hold)
        super().__init__(
            algorithm, seed=seed, settle_after=settle_after, expire_after=expire_after, on_expiry=on_expiry
        )

    @property
    def horizon(self) -> int:
        """The rounds in one tree: `hold · branching ** depth`."""
        return int(self.hold * self.branching**self.depth)
