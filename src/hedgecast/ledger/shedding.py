"""Taking some forecasts out of every table and out of the journal, for `erase` and `prune`."""

import json
import re
from collections.abc import Collection
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Ints
from hedgecast.ledger.database import Database
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.reports import Said
from hedgecast.ledger.schema import EarlierReports, Rulings, StoredRows

BY_KEY = ("keys", "ids", "was", "now")  # The details of a repair that have an item for each of its rows.


def delete_rows(learner: Learner, ids: Ints) -> None:
    """Delete these forecasts, but for what the journal says of them."""
    learner.database.delete(ids, StoredRows, EarlierReports, Rulings)
    learner.notes.last_removed = int(ids.max(initial=learner.notes.last_removed))


def drop_from_journal(database: Database, ids: Ints, keys: set[str], names: Collection[str] = ()) -> None:
    """Drop what the journal says of these forecasts. Any `names` are blanked in its other reasons."""
    for row in database.repeats():
        said = Said.of_repeats(row)
        if (is_theirs := np.isin(said.id, ids)).any():
            database.change_batch(int(row.batch[0]), repeats=said.take(~is_theirs).packed())
    rows = database.journal()
    gone = set(ids.tolist())
    for batch, text in zip(rows.batch.tolist(), rows.details, strict=True):
        had = json.loads(text or "{}")
        details = _without_rows(had, gone, keys)
        if had.get("reason"):
            is_about_them = details != had
            is_only_about_them = is_about_them and not (details.get("keys") or "without" in details)
            # In a reason for other rows, a short number is more likely a count or a day.
            sought = names if is_about_them else [name for name in names if not re.fullmatch(r"\d{1,3}", name)]
            details["reason"] = None if is_only_about_them else without_names(had["reason"], sought)
        if details != had:
            database.change_batch(batch, details=json.dumps(details))


def without_names(text: str, names: Collection[str]) -> str:
    """The text with a mark in place of each of these names, but for the word "a" and the number of a law's article."""
    folded = text.casefold()
    for name in sorted((name for name in names if name != "a" and name.casefold() in folded), key=len, reverse=True):
        whole_word = rf"(?<![^\W_])(?<!article )(?<!art\. ){re.escape(name)}(?![^\W_])"
        text = re.sub(whole_word, "[erased]", text, flags=re.IGNORECASE)
    return text


def _without_rows(had: dict[str, Any], ids: set[int], keys: set[str]) -> dict[str, Any]:
    details = dict(had)
    if "keys" in had:
        places = [place for place, key in enumerate(had["keys"]) if key not in keys]
        details |= {name: [had[name][place] for place in places] for name in BY_KEY if name in had}
    if "again" in had:
        details["again"] = [pair for pair in had["again"] if pair[0] not in ids]
    if "removed" in had:
        details["removed"] = {key: outcome for key, outcome in had["removed"].items() if key not in keys}
    return details
