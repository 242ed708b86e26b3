"""Outcomes that come as counts: for each row, so many yeses out of so many trials (binomial data)."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.inputs import limits
from hedgecast.inputs.arrays import Floats, Ints, aligned, column, index_of, refuse
from hedgecast.inputs.errors import InputError


@dataclass(frozen=True, eq=False)
class Trials:
    """What `counts` makes: each row's `yeses` and `trials`. `index` is that of a pandas column, if one came."""

    yeses: Floats
    trials: Floats
    index: Any = None
    ndim = 1

    def __len__(self) -> int:
        return len(self.trials)

    def __getitem__(self, rows: Any) -> "Trials":
        places = np.atleast_1d(np.arange(len(self))[rows])
        return Trials(self.yeses[places], self.trials[places], None if self.index is None else self.index[places])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise InputError(
            "counts are for judging or fitting a batch. This needs each outcome on its own, in order, so give it a "
            "row for each trial"
        )

    @property
    def shape(self) -> tuple[int]:
        """Internal. As an array's."""
        return (len(self),)

    @property
    def copies(self) -> Ints:
        """Internal. How many rows each becomes once it is split: one for its noes, and then one for its yeses."""
        return np.asarray((self.yeses < self.trials).astype(np.int64) + (self.yeses > 0))

    def split(self, rows: Ints) -> tuple[Ints, Floats]:
        """Internal. The outcome and the count of each such row, given the rising places that they come from."""
        yeses = self.yeses[rows]
        noes = self.trials[rows] - yeses
        is_yes = (np.diff(rows, prepend=-1) == 0) | (noes == 0)
        return is_yes.astype(np.int64), np.where(is_yes, yeses, noes)


def counts(yeses: ArrayLike, *, of: ArrayLike) -> Trials:
    """Outcomes as counts, such as defaults out of loans, or clicks out of impressions.

    Pass it as `y` to any batch measure, test, calibrator or review. The result is that of a row for each trial, with
    the same power, at the cost of the rows given. Weights would give the same means, but take each row as one draw.

    Parameters
    ----------
    yeses : array-like
        In each row, how many of the trials came out as yes.
    of : array-like or int
        How many trials each row had. A row with none is left out.

    Examples
    --------
    >>> import hedgecast as hc
    >>> found = hc.audit(hc.counts([300, 1500], of=10_000), [0.01, 0.05])
    >>> found.rows, found.base_rate, found.conclusion
    (20000, 0.09, 'miscalibrated')
    """
    if np.ndim(of):
        aligned(yeses=yeses, of=of)
    own = _whole_numbers(yeses, "yeses")
    trials = np.broadcast_to(_whole_numbers(of, "of"), own.shape)
    if (own > trials).any():
        refuse(own, own > trials, "yeses", "it cannot be more than its row's trials, which `of` gives")
    limits.within(int(trials.sum()), limits.TRIALS, "trials", "check that `of` holds counts")
    index = index_of(yeses)
    return Trials(own, trials, index_of(of) if index is None else index)


def dealt(sizes: Floats, parts: int, rng: np.random.Generator) -> tuple[Ints, Ints, Floats]:
    """Deal each row's trials out at random. For each share that is not empty, give its row, its part and its size."""
    shares = rng.multinomial(sizes.astype(np.int64), np.full(parts, 1 / parts))
    rows, part = np.nonzero(shares)
    return rows, part, shares[rows, part].astype(np.float64)


def _whole_numbers(values: ArrayLike, name: str) -> Floats:
    found = column(values, name, 0, limits.TRIALS)
    if (is_fraction := found % 1 != 0).any():
        refuse(found, is_fraction, name, "a count is a whole number: for a rate, multiply it by the trials and round")
    return found
