"""Learning again from a ledger's whole history, and copying a ledger to another store."""

import json
import math
import warnings
from collections.abc import Collection
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.ledger import repairs
from hedgecast.ledger.database import TABLES, Database, Page, Store, blank_where, unpacked
from hedgecast.ledger.learner import INPUTS, NO_REPORTS, Learner, Reports
from hedgecast.ledger.pending import NO_IDS
from hedgecast.ledger.recording import hand_in
from hedgecast.ledger.session import Session
from hedgecast.online.draws import Draws
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.settling import UNKNOWN, VOID
from hedgecast.saving import dumps, loads, require, usable_text

PAGE_NUMBERS = 2_000_000
COPIED_ROWS = 20_000
OUTCOMES = ("outcome", "void", "known_at", "informs", "expired")
EVENTS = ("advance", "retrained", "acknowledge")


def start(store: Store, forecaster: Forecaster) -> None:
    """Make a new ledger, with a copy of the forecaster."""
    text = usable_text(forecaster)
    with store.transaction(write=True, create=True) as database:
        _lay_out(database, forecaster)
        database.count_from(forecaster.stream.counts.issued, 1)
        database.put_state({"origin": text})
        Learner(database, loads(text, "it")).save()


def copy(session: Session, target: Store) -> None:
    """Write all that this session sees into a new ledger."""
    notes = session.learner.notes
    with target.transaction(write=True, create=True) as database:
        _lay_out(database, session.learner.forecaster)
        for table in TABLES:
            for page in session.database.whole_table(table, COPIED_ROWS):
                database.insert(table, page)
        database.put_state({"generation": str(session.learner.generation)})
        database.count_from(notes.last_id + 1, notes.last_batch + 1)


def rebuild(session: Session, forecaster: Forecaster | None, without: Collection[int], reason: str | None) -> None:
    """Replace the session's learner by one that has been through the history as it now stands."""
    old = session.learner
    database = session.database
    database.lock_state(wait=True)
    journal = [(batch, kind, size, json.loads(text or "{}")) for batch, kind, _, size, text in database.entries()]
    earlier = [details for _, kind, _, details in journal if kind == "rebuild"]
    left_out = {batch for details in earlier for batch in details["without"]}
    undone = [_undo(database, old, batch, journal) for batch in sorted(set(without) - left_out)]
    left_out |= set(without)

    # A forecaster with other settings would have issued other forecasts, and it is those that its promise is about.
    first_id, _ = database.id_range()
    own_from = max((details["before_id"] for details in earlier if details["settings"]), default=0)
    if forecaster is not None:
        _check_same_inputs(old.forecaster, forecaster)
        database.put_state({"origin": usable_text(forecaster)})
        own_from = old.notes.last_id + 1
    learner = Learner(database, _origin(database, old.forecaster))
    _skip_to(learner, old.notes.last_id + 1 if first_id is None else first_id)
    learner.dated = old.dated
    database.drop_open(None)
    relearning = _Relearning(learner, old, own_from, {each["time"] for each in undone})
    for batch, kind, size, details in journal:
        if kind in EVENTS and batch not in left_out:
            relearning.run_to(details["before_id"] - 1)
            repairs.apply(learner, kind, size, details)
    relearning.finish()

    # The forecasts that were issued while a row was wrong knew no more of it than if it had been open.
    notes = learner.notes
    if forecaster is None:
        notes.extra_open = old.notes.extra_open + old.notes.unlearned * old.notes.last_id - old.notes.unlearned_ids
        learner.stream.counts.sum_open += notes.extra_open
    notes.reports = old.notes.reports
    notes.last_batch = old.notes.last_batch
    learner.generation = old.generation
    session.learner = learner
    session.record(
        "rebuild",
        learner.stream.counts.issued,
        reason=reason,
        before_id=notes.last_id + 1,
        settings=forecaster and repr(forecaster),
        without=sorted(without),
        removed=[each["outcomes"] for each in undone if each["outcomes"]],
    )
    learner.save()


class _Relearning:
    """Takes a new learner through the history, a page at a time."""

    def __init__(self, learner: Learner, old: Learner, own_from: int, undone_times: set[float]) -> None:
        self.learner = learner
        self.unit = old.stream.clock.unit
        self.last_id = old.notes.last_id
        self.own_from = own_from  # From this id on, the forecasts are those that were really issued.
        self.undone_times = [] if self.unit == "rows" else list(undone_times)
        self.done = -1
        self.waiting = NO_REPORTS
        self.had_expired = [NO_IDS]
        self.expired = [NO_IDS]

    def run_to(self, last_id: int) -> None:
        learner = self.learner
        size = max(PAGE_NUMBERS // learner.algorithm.record_width, 100)
        for end in (min(last_id, self.own_from - 1), last_id):
            while (page := learner.database.page(self.done, end, size, *INPUTS, *OUTCOMES))["id"]:
                self._take(page)
                self.done = page["id"][-1]
                self.expired.append(learner.flush())

    def finish(self) -> None:
        self.run_to(self.last_id)
        hand_in(self.learner, self.waiting)
        had = np.concatenate(self.had_expired)
        has = np.concatenate(self.expired)
        self.learner.database.set_expired(np.setdiff1d(had, has), False)
        self.learner.database.set_expired(np.setdiff1d(has, had), True)

    def _take(self, page: Page) -> None:
        learner = self.learner
        rows = learner.rows_of(page)
        dated = rows.issued.copy()
        self.had_expired.append(rows.id[np.array(page["expired"], bool)])
        outcomes = np.where(unpacked(page["void"]) == 1, VOID, unpacked(page["outcome"], UNKNOWN)).astype(np.int64)
        known = np.maximum(unpacked(page["known_at"]), dated)
        # An outcome that came without a time was given the clock's, which a batch that is left out may have set.
        if (misdated := np.isin(known, self.undone_times)).any():
            known[misdated] = dated[misdated]
            learner.database.update(rows.id[misdated], {"known_at": dated[misdated].tolist()})

        # Most outcomes have their place among the forecasts on record. The others go by their times.
        informs = unpacked(page["informs"])
        by_time = (outcomes != UNKNOWN) & np.isnan(informs)
        rows.outcome[by_time] = outcomes[by_time]
        rows.known[by_time] = known[by_time]
        table = np.column_stack((rows.id, outcomes, known, informs))[(outcomes != UNKNOWN) & ~by_time]
        reports = Reports.of_table(np.concatenate((self.waiting.table(), table)))
        self.waiting = reports.take(reports.informs > rows.id[-1])
        issued = unpacked(page["forecast"]) if rows.id[0] >= self.own_from else None
        learner.play(rows, self.unit, reports.take(reports.informs <= rows.id[-1]), issued)
        if self.undone_times:
            self._stamp_again(page, rows.issued, dated)

    def _stamp_again(self, page: Page, issued: Floats, dated: Floats) -> None:
        moved = issued != unpacked(page["issued_at"])
        times = {"issued_at": issued[moved].tolist(), "dated_at": blank_where((issued == dated)[moved], dated[moved])}
        self.learner.database.update(np.array(page["id"])[moved], times)


def _undo(database: Database, learner: Learner, batch: int, journal: list[Any]) -> dict[str, Any]:
    """Take a batch out of the history. Return its latest `time`, and any `outcomes` that it had brought."""
    _, kind, _, details = next((entry for entry in journal if entry[0] == batch), (batch, None, 0, None))
    if kind in EVENTS:
        return {"time": (details or {}).get("to", math.nan), "outcomes": None}
    require(kind in (None, "forecast", "outcome"), f"batch {batch} is a repair: undo it with another repair")
    forecasts = database.in_batch("batch", batch, "id", "issued_at")
    if forecasts["id"]:
        # The forecasts stay as they were issued, but they are void, and no longer move the clock.
        ids = np.array(forecasts["id"])
        neighbours = database.by_id(np.arange(max(ids[0] - 1000, 0), ids[0]), "issued_at")["issued_at"]
        dated = np.full(len(ids), neighbours[-1] if neighbours else forecasts["issued_at"][0])
        dated = unpacked(forecasts["issued_at"]) if learner.stream.clock.unit == "rows" else dated
        none = [None] * len(ids)
        page = {"void": [1] * len(ids), "dated_at": dated.tolist(), "known_at": dated.tolist(), "informs": none}
        database.update(ids, page)
        return {"time": max(forecasts["issued_at"]), "outcomes": None}
    outcomes = database.in_batch("outcome_batch", batch, "id", "key", "outcome", "known_at")
    require(outcomes["id"], f"{database.location} has no batch {batch}: `hedgecast ledger log` lists them")
    blank = ("outcome", "known_at", "informs", "outcome_batch", "void")
    database.update(np.array(outcomes["id"]), dict.fromkeys(blank, [None] * len(outcomes["id"])))
    return {"time": max(outcomes["known_at"]), "outcomes": dict(zip(outcomes["key"], outcomes["outcome"], strict=True))}


def _origin(database: Database, current: Forecaster) -> Forecaster:
    """The forecaster as it was when the ledger began."""
    if "origin" not in (texts := database.state("origin")):
        warnings.warn(
            "this ledger began in format 1, which kept neither a warm start nor a reset of the tracker, so it is "
            "relearned from its rows alone",
            stacklevel=1,
        )
        fresh = type(current)(**current.settings())
        fresh.stream.draws = Draws(current.stream.draws.entropy)
        texts = {"origin": dumps(fresh)}
        database.put_state(texts)
    found: Forecaster = loads(texts["origin"], f"the first state in {database.location}")
    return found


def _skip_to(learner: Learner, first_id: int) -> None:
    """Ids and row numbers go on from those of a warm start, even if it is gone."""
    counts = learner.stream.counts
    require(counts.issued <= first_id, "the new forecaster must be a fresh one, or one that only `fit` has warmed up")
    counts.voided += first_id - counts.issued
    counts.dropped += first_id - counts.issued
    counts.issued = first_id
    learner.notes.last_id = first_id - 1


def _check_same_inputs(old: Forecaster, new: Forecaster) -> None:
    require(isinstance(new, Forecaster), f"rebuild needs a forecaster, not {new!r:.80}")
    for name in ("groups", "features", "models", "scale", "takes_score"):
        had, has = (getattr(each, name, 1 if name == "models" else None) for each in (old, new))
        require(had == has, f"the history was stored with {name}={had!r}, so the new forecaster cannot have {has!r}")
    shapes = {(each.algorithm.n_classes, each.algorithm.gives_vector) for each in (old, new)}
    require(len(shapes) == 1, f"the new forecaster must be of the same kind, with {old.algorithm.n_classes} classes")
    if old.stream.counts.issued:
        new.stream.clock.check_unit(old.stream.clock.unit, 0)


def _lay_out(database: Database, forecaster: Forecaster) -> None:
    algorithm = forecaster.algorithm
    has_vectors = algorithm.n_classes > 2 or not getattr(algorithm, "knows_classes", True)
    database.lay_out(has_vectors or algorithm.n_models > 1, algorithm.gives_vector)
