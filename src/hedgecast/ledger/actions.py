"""The action that was issued with each forecast: choosing it, and reading it back."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from hedgecast.decide.decision import Decision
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


def best(decision: Decision, forecasts: Floats, amounts: Floats | None) -> list[Any]:
    """The name of each row's best action."""
    if len(forecasts) == 1:
        forecast = forecasts[0] if forecasts.ndim > 1 else float(forecasts[0])
        return [decision.act_on_forecast(forecast, amounts)]
    numbers: Ints = decision.choose(scores(forecasts), amounts)
    return [decision.actions[action] for action in numbers.tolist()]


def chosen(decision: Decision, forecasts: Floats, amounts: Floats | None, choices: Choices | None) -> list[Any]:
    """The same, unless the forecaster has made `choices` of its own."""
    if choices is None:
        return best(decision, forecasts, amounts)
    return [decision.actions[action] for action in choices.action.tolist()]


def as_cells(actions: Sequence[Any]) -> list[str | None]:
    """Actions as they are stored."""
    texts = {action: json.dumps(action) for action in set(actions)}
    return [texts[action] for action in actions]


def of_cells(cells: Sequence[str | None]) -> list[Any]:
    """The reverse. An empty cell gives None."""
    names = {text: json.loads(text) for text in set(cells) if text}
    return [names.get(text or "") for text in cells]


def issued_with(database: Database, stored: StoredRows, first_kept: float, current: Streaming) -> list[Any]:
    """Each row's action, or None. Before the id `first_kept` none was stored, so the costs of its day decide."""
    actions = of_cells(stored.action)
    issuers = itertools.chain(origins.earlier_ones(database), [(np.inf, current)])
    for own, forecaster in issuers_of_old_rows(stored, first_kept, issuers):
        if decision := decision_of(forecaster):
            rows = stored.take(own)
            worked_out = best(decision, rows.forecast, rows.amounts if decision.columns else None)
            for place, action in zip(own, worked_out, strict=True):
                actions[place] = action
    return actions
