"""The sums of a log, in memory or in a `Summary`, from which all of its audit follows."""

from dataclasses import dataclass, field

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.measure.decomposition import Decomposition
from hedgecast.measure.findings import Units
from hedgecast.measure.grids import PART_BY_UNIT, edges_of
from hedgecast.measure.parts import BINS, Part
from hedgecast.measure.significance import cuts_for_test
from hedgecast.measure.slices import SliceAudit
from hedgecast.measure.tally import Tally
from hedgecast.measure.units import Tables, UnitTable

ROWS_PER_BIN = 20


@dataclass(frozen=True)
class Evidence:
    """All that an audit is computed from.

    Attributes
    ----------
    main : Tally
        The yes-or-no forecasts or, for three classes or more, the top label.
    tables : Tables
        The same rows by cluster and by tick of time.
    tick_starts : array of float or None
        When each tick begins: in days since 1970 if `dated`.
    width : float or None
        That of the widest bin, if the tallies are binned.
    side_by_side : Tables
        The rows by cluster and by tick, with a column for each group.
    by_hours : UnitTable or None
        For dates, the rows by tick, with a column for each part of the day. `upper_by_hours` has those from
        `upper_half` on.
    from_order : bool
        Whether the ticks are only runs of rows.
    """

    rows: int
    brier: float
    log_loss: float
    main: Tally
    tables: Tables
    classes: list[Part]
    groups: list[Part]
    n_clusters: int | None
    tick_starts: Floats | None
    dated: bool
    reference_brier: float | None
    ranked_score: float | None
    log_loss_parts: Decomposition | None = None
    width: float | None = None
    tie_spread: float = 0.0
    worst_slice: SliceAudit | None = None
    side_by_side: Tables = field(default_factory=Tables)
    by_hours: UnitTable | None = None
    upper_by_hours: UnitTable | None = None
    from_order: bool = False


def cuts_for_audit(main: Tally) -> Floats:
    """Where the columns of a table must begin, to give the test's bins, the curve's and the calibration error's."""
    starts = np.union1d(main.quantile_starts(curve_bins(main)), main.uniform_starts(BINS))
    return np.union1d(main.score[starts], cuts_for_test(main))


def upper_half(main: Tally) -> float:
    """Where about the higher half of the forecasts begins. It is an edge of a summary's bins."""
    edges = edges_of(PART_BY_UNIT)[1:]
    below = np.append(0, main.weight.cumsum())[np.searchsorted(main.score, edges)]
    return float(edges[np.abs(below - main.weight.sum() / 2).argmin()])


def units_of(ways: dict[str, UnitTable], n_clusters: int | None, from_order: bool = False) -> Units:
    """A description of the ways in which the rows were cut into independent units."""
    blocks = len(ways["blocks"]) if "blocks" in ways else None
    return Units(n_clusters, blocks, min((table.effective_units for table in ways.values()), default=None), from_order)


def curve_bins(tally: Tally) -> int:
    rows = tally.weight.sum() ** 2 / tally.square.sum()
    return int(np.clip(rows / ROWS_PER_BIN + 1e-9, 3, BINS))
