"""Bringing a process's learner up to date with what others have stored."""

import json

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.ledger.database import Database, unpacked
from hedgecast.ledger.learner import INPUTS, Learner, Notes, Reports
from hedgecast.measure.monitor import Monitor
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import loads
from hedgecast.stream.settling import VOID


def current(database: Database, kept: Learner | None) -> Learner:
    """A learner that knows all that this transaction sees: the one that was `kept`, if it is still of use."""
    generation, batches = database.progress()
    learner = kept
    if learner is None or learner.generation != generation or len(learner.unsaved_batches) > batches:
        learner = _loaded(database, generation)
    learner.pending.database = database
    if batches > len(learner.unsaved_batches):
        _catch_up(learner, batches)
    return learner


def _loaded(database: Database, generation: int) -> Learner:
    texts = database.state("forecaster", "before", "after", "dated", "notes")
    found = {}
    for name, kind in (("forecaster", Forecaster), ("before", Monitor), ("after", Monitor)):
        found[name] = loads(texts.get(name, ""), f"the state in {database.location}")
        if not isinstance(found[name], kind):
            raise database.damaged(f"its {name} is something else")
    learner = Learner(database, found["forecaster"])
    learner.before = found["before"]
    learner.after = found["after"]
    learner.dated = texts["dated"] == "true" if "dated" in texts else None
    learner.generation = generation
    learner.note_size(texts)
    try:
        learner.notes = Notes(**json.loads(texts["notes"])) if "notes" in texts else learner.notes
    except (ValueError, TypeError):
        raise database.damaged("its notes are unsound") from None
    _, last = database.id_range()
    if last is not None and last < learner.notes.last_id:
        raise database.damaged("its forecasts and its state disagree")
    return learner


def _catch_up(learner: Learner, batches: int) -> None:
    seen = learner.unsaved_batches
    entries = learner.database.unsaved_entries(max(seen, default=0))
    if len(seen) + len(entries) < batches:  # One that began earlier has finished later.
        entries = [entry for entry in learner.database.unsaved_entries(0) if entry[0] not in seen]
    reports = Reports.of_table(_numbers_in([work for _, kind, work in entries if kind != "forecast"]))
    # A batch of forecasts lists each one's id, and how many outcomes its maker had been handed.
    made = _numbers_in([work for _, kind, work in entries if kind == "forecast"]).reshape(-1, 2).astype(np.int64)
    ids, reports_seen = made[np.argsort(made[:, 0])].T
    page = learner.database.by_id(ids, *INPUTS)
    is_outcome = (reports.outcome >= VOID) & (reports.outcome < learner.algorithm.n_classes)
    if len(page["id"]) != len(ids) or not is_outcome.all():
        raise learner.database.damaged("its forecasts and its journal disagree")

    # An outcome that is learned before a forecast whose maker had not seen it was, in effect, still open.
    handed = learner.notes.reports + np.searchsorted(np.sort(reports.informs), ids, side="right")
    missed = np.maximum(handed - reports_seen, 0)
    learner.play(learner.rows_of(page), learner.stream.clock.unit, reports, unpacked(page["forecast"]))
    learner.notes.extra_open += int(missed.sum())
    learner.stream.counts.sum_open += int(missed.sum())
    learner.stream.counts.most_open = max(learner.stream.counts.most_open, int(missed.max(initial=0)))
    for batch, _, _ in entries:
        learner.note_batch(batch)


def _numbers_in(works: list[bytes]) -> Floats:
    return np.frombuffer(b"".join(works), "<f8").astype(np.float64)
