"""Random calls, slips, repairs and removals on a ledger.

What was issued is checked against a plain list. After each undoing or erasure, all else is checked against a second
ledger, which gets only the calls that still count and never hears of the erased keys.
"""

import random
from dataclasses import dataclass, field

import pyarrow.parquet as pq
import pytest

import hedgecast as hc
from hedgecast.ledger import journal, learner
from hedgecast.ledger.database import Access
from tests.ledger.stores import take_away

pytestmark = pytest.mark.filterwarnings("ignore:.* stamped", "ignore:.* known in time", "ignore:another ledger")
YEAR = 365
AGE = 3
FACTS = ("key", "score", "shop", "amount", "issued_at", "forecast", "action")
AMOUNTS = (1, 1, 1, 10**9)  # These settle the action, whatever has been learned.
WAITING = [{}, {"expire_after": AGE}, {"settle_after": AGE, "on_expiry": 0}]


@dataclass
class Call:
    """A method, its inputs for each key, and its other arguments. Without a `batch`, it cannot be taken out."""

    method: str
    rows: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    batch: int | None = None
    takes_out: int | None = None

    def send(self, book, without=(), **options):
        rows = {key: row for key, row in self.rows.items() if key not in without}
        method = getattr(book, self.method)
        if not self.rows:
            return method(**self.options)
        if not rows:
            return None
        columns = [list(column) for column in zip(*rows.values(), strict=True)]
        if self.method == "forecast_many":
            options |= {"data": {"amount": columns.pop()}, "groups": columns.pop()}
        return method(list(rows), *columns, **self.options, **options)


class Model:
    def __init__(self, path, folder, seed, waiting, hides):
        self.path = path
        self.folder = folder
        self.rng = random.Random(seed)
        self.waiting = waiting
        self.hides = hides
        self.day = 1
        self.names = iter(range(10**9))
        self.start()
        self.handles = [hc.Ledger(path), hc.Ledger(path)]

    def start(self):
        self.first = self.forecaster()
        hc.Ledger.create(self.path, self.first)
        self.issued = []
        self.calls = []
        self.erased = set()
        self.pruned = set()

    def forecaster(self):
        block = self.rng.choice([2, 5, 9])
        decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [block, block]}, hides=self.hides)
        hiding = {"explore": 0} if self.hides else {}
        return hc.Recalibrator(decision=decision, groups="shop", cells=4, seed=block, **self.waiting, **hiding)

    @property
    def book(self):
        return self.rng.choice(self.handles)

    def last_batch(self):
        with self.book.sessions.open(Access.READ) as session:
            listed = [each.batch for each in journal.entries(session.database) if each.details or each.rows > 1]
        return max(listed, default=0)

    def send(self, call):
        before = self.last_batch()
        found = call.send(self.book)
        is_single = len(call.rows) == 1 and call.method.endswith("_many")
        call.batch = None if is_single else self.last_batch()
        if call.batch != before:  # Otherwise it was a retry.
            self.calls.append(call)
        return found

    def in_force(self):
        left_out = set()
        for call in reversed(self.calls):
            if call.batch not in left_out and call.takes_out:
                left_out.add(call.takes_out)
        return [call for call in self.calls if call.batch not in left_out]

    def live(self):
        """The rows that the ledger has, and that count, by key."""
        keys = {key for call in self.in_force() if call.method == "forecast_many" for key in call.rows}
        return {row["key"]: row for row in self.book.history().to_pylist() if row["key"] in keys}

    def some(self, keys):
        return self.rng.sample(sorted(keys)[-25:], min(len(keys), self.rng.choice([1, 2, 7])))

    def issue(self, keys, at, again=()):
        rows = {key: (self.rng.uniform(0.2, 0.8), self.rng.choice("abc"), self.rng.choice(AMOUNTS)) for key in keys}
        call = Call("forecast_many", rows | dict(again), {"at": at, "allow_jump": True})
        found = self.send(call)
        answers = zip(rows.items(), found.tolist(), found.action.tolist(), strict=False)
        self.issued += [(key, *row, at, p, action) for (key, row), p, action in answers]
        return call

    def new_keys(self):
        return [f"k{next(self.names):04}" for _ in range(self.rng.choice([1, 3, 12]))]

    def forecast(self):
        self.day += self.rng.choice([0, 0, 1])
        return self.issue(self.new_keys(), self.day)

    def forecast_overlapping_files(self):
        first = self.forecast()
        self.issue(self.new_keys(), self.day, list(first.rows.items())[:2])
        if first.batch and self.rng.random() < 0.8:
            self.take_out(first)

    def forecast_withdrawn_keys(self):
        told = {key for call in self.calls if call.method != "forecast_many" for key in call.rows}
        if keys := self.some({row[0] for row in self.issued} - self.live().keys() - told - self.pruned):
            self.issue(keys, self.day)

    def retry(self):
        latest = {row[0]: row for row in self.issued}
        for key in self.some(self.live()):
            _, score, shop, amount, _, *answer = latest[key]
            again = self.book.forecast(key, score, groups=shop, data={"amount": amount}, at=self.day)
            assert [again.p, again.action] == [self.book.get(key).p, self.book.get(key).action] == answer
            with pytest.raises(hc.InputError, match="other costs"):
                self.book.forecast(key, score, groups=shop, data={"amount": amount + 1}, at=self.day)

    def observe(self):
        """The file may repeat outcomes. One without times has only rows that are in time."""
        at = self.rng.choice([None, self.day])
        oldest = self.day - AGE if at is None else 0
        rows = {
            key: row
            for key, row in self.live().items()
            if oldest <= row["stamped_at"] and row["issued_at"] <= self.day and row["state"] != "void"
        }
        said = {key: rows[key]["outcome"] for key in self.some(rows)}
        if told := {key: (self.rng.randint(0, 1) if y is None else y,) for key, y in said.items()}:
            self.send(Call("observe_many", told, {"at": at, "allow_jump": True}))

    def observe_overlapping_files(self):
        rows = self.issue(self.new_keys() + self.new_keys(), self.day).rows
        told = [(key, (self.rng.randint(0, 1),)) for key in rows]
        first = Call("observe_many", dict(told), {"at": self.day})
        for call in (first, Call("observe_many", dict(told[1:]), {"at": self.rng.choice([None, self.day])})):
            self.send(call)
        self.take_out(first)

    def repair(self, method, *choices):
        if keys := self.some(self.live()):
            self.send(Call(method, {key: tuple(map(self.rng.choice, choices)) for key in keys}))

    def correct(self):
        self.repair("correct", [0, 1])

    def void(self):
        self.repair("void")

    def override(self):
        self.repair("override", ["allow", "block"])

    def rebuild(self):
        self.book.rebuild()
        self.check_against_a_twin()

    def change_the_costs(self):
        self.send(Call("rebuild", options={"forecaster": self.forecaster()}))
        self.check_against_a_twin()

    def take_out(self, call):
        before = self.book.history()
        try:
            self.book.rebuild(without=call.batch)
        except hc.InputError as error:
            is_pruned = self.pruned and "pruned" in str(error)
            assert is_pruned or "forecast again" in str(error)  # noqa: PT017
            assert self.book.history() == before
            return
        self.calls.append(Call("undo", batch=self.last_batch(), takes_out=call.batch))
        self.check_against_a_twin()

    def undo(self):
        if calls := [call for call in self.in_force() if call.batch]:
            self.take_out(self.rng.choice(calls[-8:]))

    def undo_an_undoing(self):
        if calls := [call for call in self.in_force() if call.takes_out]:
            self.take_out(self.rng.choice(calls[-2:]))

    def undo_and_redo_an_override(self):
        self.override()
        if self.calls and self.calls[-1].method == "override":
            self.take_out(self.calls[-1])
            self.take_out(self.calls[-1])

    def mistype_a_date(self):
        slip = self.issue(self.new_keys(), self.day + YEAR)
        self.forecast()
        winding_back = Call("rebuild", options={"back_to": self.day, "allow_jump": True})
        self.send(winding_back)
        slip.batch = winding_back.batch = None
        assert max(self.book.history()["stamped_at"].to_pylist()) <= self.day

    def mistype_the_winding_back(self):
        if self.issued and not self.pruned:
            self.book.rebuild()
            before = self.book.history()
            self.book.rebuild(back_to=-YEAR, allow_jump=True)
            self.book.rebuild(without=self.last_batch())
            assert self.book.history().to_pylist() == before.to_pylist()

    def erase(self):
        if keys := self.some({row[0] for row in self.issued}):
            theirs = [row for row in self.issued if row[0] in keys]
            assert self.book.erase(keys, reason="asked").rows == len(theirs)
            self.issued = [row for row in self.issued if row[0] not in keys]
            self.erased.update(keys)
            assert not [key for key in keys if key in repr(self.book.log())]
            self.check_against_a_twin()

    def prune(self):
        before = self.day - self.rng.randint(0, 5)
        had = self.book.history().to_pylist()
        status = self.book.status().forecaster
        archive = self.folder / f"{next(self.names)}.parquet"
        if not self.book.prune(before=before, archive=archive).rows:
            assert not archive.exists()
            return
        gone = pq.read_table(archive, columns=list(had[0])).to_pylist()
        assert all(row["stamped_at"] < before and row["state"] != "open" for row in gone)
        assert [row for row in had if row not in gone] == self.book.history().to_pylist()
        assert all(row in had for row in gone)
        after = self.book.status().forecaster
        assert (after.resolved, after.open, after.error) == (status.resolved, status.open, status.error)
        self.pruned.update(row["key"] for row in gone)
        facts = [tuple(row[name] for name in FACTS) for row in gone]
        self.issued = [row for row in self.issued if row not in facts]

    def restart(self):
        self.handles[0] = hc.Ledger(self.path)

    def replace_the_ledger(self):
        take_away(self.path)
        self.start()

    def check(self):
        assert [tuple(row[name] for name in FACTS) for row in self.book.history().to_pylist()] == self.issued
        counts = [counts_of(book) for book in (*self.handles, hc.Ledger(self.path))]
        assert counts[0] == counts[1] == counts[2]
        if not self.pruned:
            silences = counts[0]["expired"] * ("on_expiry" in self.waiting)  # These count as resolved too.
            assert counts[0].pop("issued") == len(self.issued) == sum(counts[0].values()) - silences

    def check_against_a_twin(self):
        twin = hc.Ledger.create(self.folder / f"{next(self.names)}.db", self.first)
        for call in self.in_force():
            if not call.takes_out and (call.rows or twin.history()):
                call.send(twin, self.erased, drop_bad=True)
        twin.rebuild()
        for book in (self.book, twin):
            book.advance(self.day)
        live = self.live()
        expected = {row["key"]: fate_of(row) for row in twin.history().to_pylist()}
        assert {key: fate_of(row) for key, row in live.items()} == {key: expected[key] for key in live}
        assert expected.keys() - live.keys() <= self.pruned
        withdrawn = [row["state"] for row in self.book.history().to_pylist() if row != live.get(row["key"])]
        assert set(withdrawn) <= {"void"}
        if not self.pruned:
            ours, theirs = counts_of(self.book), counts_of(twin)
            assert ours == theirs | {name: theirs[name] + len(withdrawn) for name in ("issued", "voided")}


def fate_of(row):
    return row["state"], row["taken"], None if row["state"] == "void" else row["outcome"]


def counts_of(book):
    """Whether an outcome is held depends on the very order of the calls, so it counts as learned."""
    status = book.status().forecaster
    counts = {name: getattr(status, name) for name in ("issued", "expired", "voided", "hidden")}
    return counts | {"resolved": status.resolved + status.held, "open": status.open - status.held}


WEIGHTS = {
    Model.forecast: 8,
    Model.observe: 10,
    Model.forecast_overlapping_files: 1,
    Model.observe_overlapping_files: 1,
    Model.retry: 1,
    Model.correct: 2,
    Model.void: 2,
    Model.override: 2,
    Model.rebuild: 0.5,
    Model.change_the_costs: 1,
    Model.undo: 5,
    Model.forecast_withdrawn_keys: 1,
    Model.undo_an_undoing: 2,
    Model.undo_and_redo_an_override: 0.5,
    Model.mistype_a_date: 0.5,
    Model.mistype_the_winding_back: 0.5,
    Model.erase: 1,
    Model.restart: 1,
    Model.replace_the_ledger: 0.2,
    Model.prune: 1,
}


def run_model(path, folder, seed, monkeypatch, steps):
    monkeypatch.setattr(learner, "SAVE_EVERY", 30)
    monkeypatch.setattr(learner, "MOST_HELD", 8 + 20 * (seed % 4))
    model = Model(path, folder, seed, WAITING[seed % 3], hides="block" if seed % 2 else ())
    for step in [*WEIGHTS, *model.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=steps)]:
        step(model)
        model.check()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_what_was_issued_never_changes_and_each_undoing_is_exact(path, tmp_path, seed, monkeypatch):
    run_model(path, tmp_path, seed, monkeypatch, steps=30)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4, 12))
def test_the_same_at_length(tmp_path, seed, monkeypatch):
    run_model(tmp_path / "long.db", tmp_path, seed, monkeypatch, steps=100)
