"""The amount to order, or the time to promise."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.tables import read_table
from hedgecast.inputs.arrays import Floats, aligned, column, refuse
from hedgecast.inputs.options import real
from hedgecast.inputs.quantiles import LARGEST, read_levels, read_quantiles
from hedgecast.measure.quantile_curves import best_amounts
from hedgecast.saving import Saveable, require


class QuantityDecision(Saveable):
    """A decision whose action is a number (the newsvendor problem). `Decision.for_quantity` makes one.

    The best amount is the quantile at the level `under / (under + over)`. Between a forecast's levels that is
    interpolated, and beyond them it is extrapolated, as if the tails were logistic.

    Parameters
    ----------
    under, over : float or str
        The cost of each unit too few, and of each too many. Either may name a column.

    Examples
    --------
    >>> stock = QuantityDecision(under=9, over=1)
    >>> stock.act([8, 12, 19], levels=[0.1, 0.5, 0.9])
    19.0
    """

    hides = ()

    def __init__(self, *, under: float | str, over: float | str) -> None:
        self.under = under if isinstance(under, str) else real(under, "under", 0, LARGEST, ends=False)
        self.over = over if isinstance(over, str) else real(over, "over", 0, LARGEST, ends=False)
        self.table = read_table([[self.under, self.over]], None, "the costs")
        self.columns = self.table.columns

    @property
    def level(self) -> float:
        """That of the best amount, if the costs are numbers."""
        require(not self.columns, f"this decision's costs vary with {list(self.columns)}, so it has no one level")
        under, over = self.table.constants[0].tolist()
        return float(under / (under + over))

    def act(self, q: ArrayLike, *, levels: ArrayLike, lowest: float | None = None, data: Any = None) -> Any:
        """The best amount for each row of quantiles, or for a single row.

        Parameters
        ----------
        q : array-like of shape (levels,) or (n, levels)
            The quantiles. Point forecasts need no such call, since each is its own amount.
        levels : array-like
            Their levels, ascending.
        lowest : float, optional
            No amount is less.
        data : data frame or mapping, optional
            The columns that the costs name.

        Examples
        --------
        >>> QuantityDecision(under=1, over=1).act([[8, 12, 19], [1, 2, 3]], levels=[0.1, 0.5, 0.9])
        array([12.,  2.])
        """
        checked = read_levels(levels)
        is_single = np.shape(q) in ((), checked.shape)
        rows = read_quantiles([q] if is_single else q, len(checked))
        least = -LARGEST if lowest is None else real(lowest, "lowest")
        found = self.amounts_for(rows, checked, least, self.amounts_in(data, rows if is_single else q))
        return float(found[0]) if is_single else found

    def cost(self, y: ArrayLike, actions: ArrayLike, *, data: Any = None) -> float:
        """The mean cost per row of these amounts, when `y` came.

        Parameters
        ----------
        y, actions : array-like
            The outcomes, and the amounts.
        data
            As in `act`.

        Examples
        --------
        >>> QuantityDecision(under=4, over=1).cost([10, 10], [8, 12])
        5.0
        """
        aligned(y=y, actions=actions)
        return float(self.costs_of(column(y, "y"), column(actions, "actions"), self.amounts_in(data, y)).mean())

    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        """Internal. The columns that its costs name, checked and lined up with `like`. None if it names none."""
        amounts = self.table.amounts_in(data, like)
        if amounts is not None:
            costs = self.unit_costs(len(amounts), amounts)
            if (bad := (costs < 0) | (costs > LARGEST) | ~costs.any(axis=1, keepdims=True)).any():
                refuse(costs, bad, "the costs", "a unit too few and one too many must cost 0 or more, and not both 0")
        return amounts

    def unit_costs(self, rows: int, amounts: Floats | None) -> Floats:
        """Internal. Each row's `under` and `over`."""
        return self.table.by_outcome(np.zeros(rows, np.int64), amounts)

    def amounts_for(self, quantiles: Floats, levels: Floats, lowest: float, amounts: Floats | None) -> Floats:
        """Internal. `act`, for checked inputs."""
        return best_amounts(levels, quantiles, self.unit_costs(len(quantiles), amounts), lowest)

    def costs_of(self, y: Floats, actions: Floats, amounts: Floats | None) -> Floats:
        """Internal. Each row's."""
        under, over = self.unit_costs(len(y), amounts).T
        return np.asarray(np.maximum(under * (y - actions), over * (actions - y)))

    def dump_state(self) -> dict[str, Any]:
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """A decision learns nothing."""
