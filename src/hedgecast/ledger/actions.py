"""The action that was issued with each forecast: choosing it, and reading it back."""

import itertools
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hedgecast.decide.capacity import Capacity
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints, scores
from hedgecast.ledger import origins
from hedgecast.ledger.database import Database
from hedgecast.ledger.schema import StoredRows
from hedgecast.migrate.histories import issuers_of_old_rows
from hedgecast.stream.hiding import Choices
from hedgecast.stream.streaming import Streaming

COLUMNS: tuple[str, ...] = ("id", "action", "forecast", "amounts")  # That `issued_with` reads.
CAPPED = "capped"  # A saved text, which is there once a capacity has kept a row from its best action.


def decision_of(forecaster: Streaming) -> Decision | None:
    """Its choice among named actions, if it has one."""
    decision = getattr(forecaster, "decision", None)
    return decision if isinstance(decision, Decision) else None


def best(decision: Decision, forecasts: Floats, amounts: Floats | None, limits: Capacity | None = None) -> list[Any]:
    """The name of each row's best action."""
    if len(forecasts) == 1 and limits is None:
        forecast = forecasts[0] if forecasts.ndim > 1 else float(forecasts[0])
        return [decision.act_on_forecast(forecast, amounts)]
    numbers: Ints = decision.choose(scores(forecasts), amounts, limits)
    return [decision.actions[action] for action in numbers.tolist()]


def chosen(decision: Decision, forecasts: Floats, amounts: Floats | None, choices: Choices | None) -> list[Any]:
    """The same, unless the forecaster has made `choices` of its own."""
    if choices is None:
        return best(decision, forecasts, amounts)
    return [decision.actions[action] for action in choices.action.tolist()]


def room_left(forecaster: Streaming, capacity: Mapping[Any, int] | None, used: Iterable[Any]) -> Capacity | None:
    """A call's capacity, less the actions that its repeated keys have had already."""
    if capacity is None:
        return None
    if (decision := decision_of(forecaster)) is None:
        raise InputError("a capacity limits a decision's actions, and this ledger has no decision")
    if decision.hides:
        raise InputError(
            "a capacity cannot go with a decision that hides outcomes, since each row's chance of being seen would "
            "then depend on the others. Use `override` for the rows that you have no room for"
        )
    Capacity.read(capacity, decision.actions, None, None, None)
    taken = Counter(used)
    left = {name: max(most - taken[name], 0) for name, most in capacity.items()}
    return Capacity.read(left, decision.actions, None, None, None)


def as_cells(actions: Sequence[Any]) -> list[str | None]:
    """Actions as they are stored."""
    texts = {action: json.dumps(action) for action in set(actions)}
    return [texts[action] for action in actions]


def issued_with(database: Database, stored: StoredRows, first_kept: float, current: Streaming) -> list[Any]:
    """Each row's action, or None. Before the id `first_kept` none was stored, so the costs of its day decide."""
    names = {text: json.loads(text) for text in set(stored.action) if text}
    actions = [names.get(text or "") for text in stored.action]
    issuers = itertools.chain(origins.earlier_ones(database), [(np.inf, current)])
    for own, forecaster in issuers_of_old_rows(stored, first_kept, issuers):
        if decision := decision_of(forecaster):
            rows = stored.take(own)
            worked_out = best(decision, rows.forecast, rows.amounts if decision.columns else None)
            for place, action in zip(own, worked_out, strict=True):
                actions[place] = action
    return actions
