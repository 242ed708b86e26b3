"""A log of quantities: which of its columns hold which quantiles, and its rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.quantiles import LEVEL_DECIMALS
from hedgecast.tables import fields
from hedgecast.tables.batches import Batch, Fault, Field
from hedgecast.tables.names import SEE_QUERY
from hedgecast.tables.table import Table

NUMBER = r"(\d*[.,]?\d+)"


def quantile_columns(prefix: str, header: Sequence[str]) -> dict[float, str]:
    """The column for each level, ascending, from names such as q0.1 and q10, or m-lo-80 and m-hi-80."""
    start = re.escape(prefix.strip()) + r"[-_ ]?"

    def matching(pattern: str) -> dict[str, float]:
        found = {name: re.fullmatch(start + pattern, name.strip(), re.IGNORECASE) for name in header}
        return {name: float(match[1].replace(",", ".")) for name, match in found.items() if match}

    plain = matching(NUMBER + "%?")
    are_shares = [level < 1 and not name.endswith("%") for name, level in plain.items()]
    if any(are_shares) and not all(are_shares):
        raise InputError(f"the columns {list(plain)} may be shares or percentages: name each with --quantile LEVEL=COL")
    may_be_tenths = not any(are_shares) and max(plain.values(), default=10) < 10
    if unsure := [name for name in plain if may_be_tenths or re.search(r"(?<![\d.,])0\d\d+$", name)]:
        raise InputError(f"the level of the column {unsure[0]!r} can be read in two ways: use --quantile LEVEL=COL")
    levels = {name: level / (1 if any(are_shares) else 100) for name, level in plain.items()}
    for side, sign in (("lo", -1), ("hi", 1)):
        levels |= {name: 0.5 + sign * width / 200 for name, width in matching(rf"{side}[-_ ]?{NUMBER}").items()}
    levels |= {name: 0.5 for name in header if re.fullmatch(start + "median", name.strip(), re.IGNORECASE)}
    if not levels:
        raise InputError(
            f"no column is named like {prefix}0.1, {prefix}10 or {prefix}-lo-80, among: {', '.join(header[:60])}. "
            f"If there is a row for each level, {SEE_QUERY}"
        )
    return by_level(levels)


def by_level(levels: Mapping[str, float]) -> dict[float, str]:
    """The same, from each column's level."""
    found: dict[float, str] = {}
    for name, level in levels.items():
        if not 0 < level < 1:
            raise InputError(f"the column {name!r} would be at the level {level:g}, but a level lies between 0 and 1")
        if (other := found.setdefault(round(level, LEVEL_DECIMALS), name)) != name:
            raise InputError(f"the columns {other!r} and {name!r} are both at the level {level:g}")
    return dict(sorted(found.items()))


@dataclass(frozen=True)
class QuantityColumns:
    """Which columns hold what. Each of the `models` has one column, or one for each level."""

    models: Sequence[Sequence[str]] = ()
    outcome: str | None = None
    lowest: float | None = None
    labels: Sequence[str] = ()
    amounts: Sequence[str] = ()
    features: Sequence[str] = ()
    weight: str | None = None
    cluster: str | None = None
    issued_at: str | None = None
    known_at: str | None = None
    settle_at: str | None = None
    compact: fields.Compact = "dates"

    @property
    def names(self) -> list[str]:
        """Every column that is read, but for the models'."""
        single = [self.outcome, self.weight, self.cluster, self.issued_at, self.known_at, self.settle_at]
        return [*self.labels, *self.amounts, *self.features, *filter(None, single)]


class QuantityLog:
    """A table's rows in memory, oldest first. Those that have no forecast are left out.

    Attributes
    ----------
    rows : Batch
        It has `y`, with NaN for none yet, and `weight`, `cluster` and any `extras`.
    """

    def __init__(self, table: Table, columns: QuantityColumns, extras: Mapping[str, Field] | None = None) -> None:
        self.table = table
        self.columns = columns
        wanted = self._fields() | dict(extras or {})
        batches = list(table.batches(wanted, ["issued_at"] if columns.issued_at else ()))
        self.rows = Batch.joined(batches) if batches else Batch(np.empty(0, np.int64), {})
        self.n_unforecast = 0
        if columns.models and len(self.rows):
            table.reject(self.rows, [fault for model in range(len(columns.models)) for fault in self._gaps(model)])
            is_blank = np.logical_and.reduce(
                [np.isnan(self.quantiles(model)[:, 0]) for model in range(len(columns.models))]
            )
            self.n_unforecast = int(is_blank.sum())
            self.rows.leave_out(is_blank)

    def quantiles(self, model: int = 0) -> Floats:
        """A model's columns, side by side."""
        return np.column_stack([self.rows[f"q {name}"] for name in self.columns.models[model]])

    def named(self, role: str, names: Sequence[str]) -> dict[str, Any] | None:
        """Some columns of "labels", "amounts" or "features", by name."""
        return {name: self.rows[f"{role} {name}"] for name in names} or None

    def times(self, role: str) -> Any:
        """A column of times, as the library takes them."""
        return fields.as_moments(self.rows[role], self.dated)

    def _gaps(self, model: int) -> list[Fault]:
        is_blank = np.isnan(self.quantiles(model))
        rule = "a row that has some of a model's quantiles must have them all"
        names = self.columns.models[model]
        return [Fault(blank & ~is_blank.all(axis=1), name, rule) for name, blank in zip(names, is_blank.T, strict=True)]

    def _fields(self) -> dict[str, Field]:
        table, columns = self.table, self.columns
        found = {f"q {name}": fields.number(table, name, optional=True) for model in columns.models for name in model}
        found |= {f"labels {name}": fields.group(table, name) for name in columns.labels}
        found |= {f"amounts {name}": fields.number(table, name) for name in columns.amounts}
        found |= {f"features {name}": fields.feature(table, name) for name in columns.features}
        if columns.outcome:
            lowest = -np.inf if columns.lowest is None else columns.lowest
            found["y"] = fields.number(table, columns.outcome, lowest, optional=True)
        if columns.weight:
            found["weight"] = fields.number(table, columns.weight, 0)
        if columns.cluster:
            found["cluster"] = fields.cluster(table, columns.cluster)
        roles = {role: name for role in ("issued_at", "known_at", "settle_at") if (name := getattr(columns, role))}
        self.dated = False
        if roles:
            optional = {name: name != columns.issued_at for name in roles.values()}
            read, reading = fields.times(table, optional, columns.compact)
            found |= {role: read[list(optional).index(name)] for role, name in roles.items()}
            self.dated = reading == "dates"
        return found
