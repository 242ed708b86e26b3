"""A look at a ledger's latest rows, where a fault may be that a long and sound history would hide."""

from collections import deque
from typing import Any

from hedgecast.decide.collecting import EXACT_CELLS, Collector
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.clusters import joined
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import LEVEL

SHARES = (
    1 / 4,
    1 / 10,
    1 / 25,
    1 / 64,
)  # Of the rows. One of these is likely to lie within a fault, and fill most of it.
FEWEST_ROWS = 200
RISK = LEVEL / 2  # For them all. It comes on top of the whole audit's.


class Latest:
    """Keeps as many of the latest audited rows as it may look at.

    Parameters
    ----------
    width : int
        The numbers in one forecast.
    """

    def __init__(self, width: int) -> None:
        self._most = EXACT_CELLS // 4 // max(width, 1)
        self._pages: deque[dict[str, Any]] = deque()
        self._rows = 0
        self._kept = 0

    def add(self, issued: Floats, **columns: Any) -> None:
        """Add the next rows: when each was issued, and the columns of a `Collector`."""
        self._pages.append({"issued": issued} | {name: each for name, each in columns.items() if each is not None})
        self._rows += len(issued)
        self._kept += len(issued)
        while self._kept - len(self._pages[0]["issued"]) >= min(SHARES[0] * self._rows, self._most):
            self._kept -= len(self._pages.popleft()["issued"])

    def fault(self, whole: Audit, tolerance: float | None) -> tuple[Audit | None, float | None]:
        """The audit of the latest rows that best shows one which the `whole` misses, and when they begin."""
        if whole.conclusion == "miscalibrated" and not whole.groups:
            return None, None
        columns = joined(list(self._pages))
        found = []
        for count in {min(int(share * self._rows), self._kept) for share in SHARES}:
            if count >= FEWEST_ROWS:
                own = {name: column[slice(-count, None)] for name, column in columns.items()}
                since = float(own.pop("issued").min())
                collector = Collector(0, "probability")
                collector.add(**own)
                audit = collector.audit(None, tolerance)
                is_new = whole.conclusion != "miscalibrated" or _off_groups(audit) - _off_groups(whole)
                if is_new and audit.conclusion == "miscalibrated" and audit.p_value * len(SHARES) < RISK:
                    found.append((audit, since))
        return min(found, key=lambda each: (not _off_groups(each[0]), each[0].p_value, each[1]), default=(None, None))


def _off_groups(audit: Audit) -> set[Any]:
    return {group.label for group in audit.groups if group.conclusion == "miscalibrated"}
