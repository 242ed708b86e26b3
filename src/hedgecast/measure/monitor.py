"""An alarm for miscalibration that may be checked after every outcome."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs.arrays import Floats, Ints, Scale
from hedgecast.inputs.labels import Classes, Label
from hedgecast.inputs.options import fraction, whole
from hedgecast.inputs.sample import checked
from hedgecast.jit import lean
from hedgecast.measure.errors import binary_views
from hedgecast.saving import Saveable, stored_array

# Each size gives four bets: the odds are too low or too high by 1 + size, or too bold or too timid by up to that.
SIZES = (0.05, 0.2, 0.7, 2.0)
BETS = 4 * len(SIZES)
PATIENCE = 1000.0
MOST_WEALTH = 1e300


class Monitor(Saveable):
    """An e-process: a gambler's wealth from betting against the forecasts, starting at 1.

    The null is that each outcome is drawn from its forecast, *given all that the monitor saw before it*. Under
    it, the chance that `alarm` ever comes on is at most `risk`, however often you look (Ville's inequality).
    Fresh bets start at every row, so a late drift is caught too. For three classes or more it watches the top label.

    Under delay the null is stronger than calibration. Feed rows in an order that does not depend on their
    outcomes, and expect alarms where outcomes that were open together move together, as in one storm.

    >>> Monitor().update([0, 1] * 50, [0.5] * 100).alarm
    False
    >>> Monitor().update([1] * 100, [0.5] * 100).alarm
    True
    """

    def __init__(self, *, risk: float = 0.05) -> None:
        self.risk = fraction(risk, "risk")
        self.rows = 0
        self.alarm_row: int | None = None
        self._wealth = np.zeros(BETS)

    @property
    def e_value(self) -> float:
        """The wealth now. It is evidence against calibration by that factor."""
        return float(self._wealth.sum() + PATIENCE / (self.rows + PATIENCE))

    @property
    def alarm(self) -> bool:
        """Whether the wealth has ever reached `1/risk`. `alarm_row` is the row, from 0, at which it first did."""
        return self.alarm_row is not None

    def update(
        self,
        y: ArrayLike,
        p: ArrayLike,
        *,
        scale: Scale = "probability",
        pos_label: Label | None = None,
        classes: Classes | None = None,
    ) -> Self:
        """Take one outcome and its forecast, or many in order."""
        rows: Any = [p] if np.ndim(y) == 0 else p
        (view,) = binary_views(checked(y, rows, None, scale, pos_label, classes).as_probabilities(), "top-label")
        crossed = _bet(self._wealth, view.p, view.y, self.rows, 1 / self.risk)
        if self.alarm_row is None and crossed >= 0:
            self.alarm_row = self.rows + crossed
        self.rows += len(view)
        return self

    def _dump(self) -> dict[str, Any]:
        return {"rows": self.rows, "alarm_row": self.alarm_row, "wealth": self._wealth}

    def _restore(self, state: dict[str, Any]) -> None:
        self.rows = whole(state["rows"], "rows", 0, 2**62)
        self.alarm_row = None if state["alarm_row"] is None else whole(state["alarm_row"], "alarm_row", 0, self.rows)
        self._wealth = stored_array(state, "wealth", (BETS,), 0, MOST_WEALTH)


@lean
def _bet(wealth: Floats, p: Floats, y: Ints, seen: int, threshold: float) -> int:
    """Play the rows, and return the first at which the total reaches the threshold, or -1."""
    crossed = -1
    for row in range(len(p)):
        total = unspent = PATIENCE / (seen + row + 1 + PATIENCE)
        stake = (PATIENCE / (seen + row + PATIENCE) - unspent) / BETS
        for bet in range(BETS):
            odds = 1 + SIZES[bet // 4] * (abs(2 * p[row] - 1) if bet & 2 else 1.0)
            if bool(bet & 1) != (bet & 2 > 0 and p[row] < 0.5):
                odds = 1 / odds
            gain = (odds if y[row] else 1.0) / (1 + p[row] * (odds - 1))
            impossible = p[row] == 1 - y[row]
            wealth[bet] = MOST_WEALTH if impossible else min((wealth[bet] + stake) * gain, MOST_WEALTH)
            total += wealth[bet]
        if crossed < 0 and total >= threshold:
            crossed = row
    return crossed
