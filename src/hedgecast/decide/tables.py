"""A decision's table as users give it, in which a cell may name a column, and the values that it gives each row."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints, aligned, column, numbers, plain

LARGEST = 1e150
PLAIN_NUMBERS = float, int
FACTOR = r"(?P<factor>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
FACTOR_FIRST = re.compile(FACTOR + r"\s*\*\s*(?P<name>.+)", re.DOTALL)
FACTOR_LAST = re.compile(r"(?P<name>.*[^\s*])\s*\*\s*" + FACTOR, re.DOTALL)


class Term(NamedTuple):
    """A cell that is `factor` times the column at a `place` in the table's list of them."""

    action: int
    outcome: int
    factor: float
    place: int


@dataclass(frozen=True)
class Payoffs:
    """A row for each action and a column for each outcome. A cell that names a column is 0 among the `constants`.

    The methods take `amounts`: a row for each forecast, and a column for each of `columns`.
    """

    actions: list[Any]
    constants: Floats
    columns: tuple[str, ...] = ()
    terms: tuple[Term, ...] = ()

    def cells(self, sign: float = 1.0) -> list[list[Any]]:
        """The table, times `sign`, as a user would write it."""
        cells: list[list[Any]] = (0.0 + sign * self.constants).tolist()
        for term in self.terms:
            cells[term.action][term.outcome] = f"{sign * term.factor!r}*{self.columns[term.place]}"
        return cells

    def amounts_in(self, data: Any, like: Any) -> Floats | None:
        """The named columns of a frame or a mapping, which must line up with `like`. None if it names none."""
        if not self.columns:
            if data is not None:
                raise InputError("data= is for a decision whose table names a column, and this one has only numbers")
            return None
        found = []
        for name in self.columns:
            try:
                values = data[name]
            except Exception:  # Each table library has its own error for a missing column.
                raise InputError(f"this decision's costs vary by row, so data= must give {name!r}") from None
            aligned(forecasts=like, data=values)
            found.append(column(values if np.ndim(values) else [values], name, -LARGEST, LARGEST))
        return np.column_stack(found)

    def amounts_of_row(self, data: Any) -> list[float] | None:
        """The same for one row, as a list. Plain numbers need no reading, and all else is left to `amounts_in`."""
        found: list[float] = []
        for name in self.columns if type(data) is dict else ():
            value = data.get(name)
            if not (isinstance(value, PLAIN_NUMBERS) and -LARGEST <= value <= LARGEST):
                found.clear()
                break
            found.append(float(value))
        if found:
            return found
        amounts = self.amounts_in(data, [None])
        return None if amounts is None else list(amounts[0].tolist())

    def expected(self, p: Floats, amounts: Floats | None) -> Floats:
        """Each action's expected value in each row, for checked probabilities."""
        limits.within(len(p) * len(self.actions), limits.CELLS_IN_MEMORY, "rows times actions", "work in batches")
        if amounts is None:
            no, yes = self.constants.T[:2]
            return np.asarray(no + np.multiply.outer(p, yes - no) if p.ndim == 1 else p @ self.constants.T)
        # A recalibrator's guard does the same sums in the same order, so that the two agree even at a tie.
        by_outcome = (self.realised(np.full(len(p), outcome), amounts) for outcome in range(self.constants.shape[1]))
        if p.ndim == 1:
            no, yes = by_outcome
            return np.asarray(no + p[:, None] * (yes - no))
        return np.asarray(sum(values * chances[:, None] for values, chances in zip(by_outcome, p.T, strict=True)))

    def realised(self, y: Ints, amounts: Floats | None) -> Floats:
        """Each action's value in each row, under what happened."""
        values = self.constants.T[y]
        for term in self.terms if amounts is not None else ():
            values[:, term.action] += term.factor * amounts[:, term.place] * (y == term.outcome)  # type: ignore[index]
        return values

    def by_outcome(self, actions: Ints, amounts: Floats | None) -> Floats:
        """The value under each outcome of one action for each row."""
        values = self.constants[actions]
        for term in self.terms if amounts is not None else ():
            values[:, term.outcome] += term.factor * amounts[:, term.place] * (actions == term.action)  # type: ignore[index]
        return values


def read_table(table: Any, actions: Sequence[Any] | None, name: str) -> Payoffs:
    """Check a table of numbers and column names, which messages call `name`."""
    if isinstance(table, Mapping):
        if actions is not None:
            raise InputError(f"{name} names its actions already: leave out actions=")
        table, actions = list(table.values()), list(table)
    columns: dict[str, int] = {}
    terms = []
    if isinstance(table, list | tuple) and all(isinstance(row, list | tuple) for row in table):
        table = [list(row) for row in table]
        for action, row in enumerate(table):
            for outcome, cell in enumerate(row):
                if isinstance(cell, str):
                    factor, text = _factor_and_name(cell)
                    terms.append(Term(action, outcome, factor, columns.setdefault(text, len(columns))))
                    row[outcome] = 0.0
    values = numbers(table, name, -LARGEST, LARGEST)
    if values.ndim != 2 or values.shape[1] < 2:
        raise InputError(f"{name} needs one row per action and two or more outcome columns, not shape {values.shape}")
    limits.within(len(values), limits.ACTIONS, "actions", "merge similar ones")
    limits.within(values.shape[1], limits.CLASSES, "outcomes", "merge similar ones")
    names = list(range(len(values))) if actions is None else [plain(action) for action in actions]
    if not all(isinstance(action, str | int | float) for action in names):
        raise InputError(f"actions must be named by text or numbers, not {names}")
    if len(names) != len(values) or len(set(names)) != len(names):
        raise InputError(f"actions must be {len(values)} distinct names, one per row, not {names}")
    values = values.copy()
    values.flags.writeable = False
    return Payoffs(names, values, tuple(columns), tuple(terms))


def hiding_actions(hides: Any, actions: list[Any]) -> tuple[Any, ...]:
    """Check the actions that are said to hide the outcome, and put them in the table's order."""
    if hides is None:
        return ()
    is_several = isinstance(hides, Iterable) and not isinstance(hides, str)
    named = [plain(name) for name in (hides if is_several else [hides])]
    are_flags = any(isinstance(action, bool) for action in actions)  # Otherwise True would pass for the action 1.
    if unknown := [name for name in named if name not in actions or (isinstance(name, bool) and not are_flags)]:
        raise InputError(f"hides must name actions among {actions}, and {unknown[0]!r} is not one")
    if all(action in named for action in actions):
        raise InputError("every action hides the outcome, so nothing could ever be learned: leave one out of hides")
    return tuple(action for action in actions if action in named)


def _factor_and_name(cell: str) -> tuple[float, str]:
    name = cell.strip()
    factor = 1.0
    if name.startswith("-") and not FACTOR_FIRST.fullmatch(name):
        name = name[1:]
        factor = -1.0
    if found := FACTOR_FIRST.fullmatch(name) or FACTOR_LAST.fullmatch(name):
        name = found["name"]
        factor *= float(found["factor"])
    if not name or abs(factor) > LARGEST:
        raise InputError(f"the cell {cell!r} must be a number, a column's name, or a multiple such as 0.9*amount")
    return factor, name
