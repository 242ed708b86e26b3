"""Random calls, slips and repairs on a ledger, beside a plain list of what was said. The two must always agree."""

import random
from dataclasses import dataclass, field

import pytest

import hedgecast as hc
from hedgecast.ledger import learner
from tests.ledger.stores import take_away

pytestmark = pytest.mark.filterwarnings("ignore:.* stamped", "ignore:.* known in time", "ignore:another ledger")
VOID = "void"
YEAR = 365
FACTS = ("key", "score", "shop", "amount", "issued_at", "forecast", "action")


@dataclass
class Batch:
    number: int | None  # A call for one row is in no log.
    keys: list = field(default_factory=list)
    reports: dict = field(default_factory=dict)
    takes_out: int | None = None


class Model:
    def __init__(self, path, seed, waiting):
        self.path = path
        self.rng = random.Random(seed)
        self.waiting = waiting
        self.day = 1
        self.keys_made = 0
        self.start()
        self.handles = [hc.Ledger(path), hc.Ledger(path)]

    def start(self):
        hc.Ledger.create(self.path, self.forecaster())
        self.issued = {}
        self.batches = []

    def forecaster(self):
        block = self.rng.choice([2, 5, 9])
        decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [block, block]})
        return hc.Recalibrator(decision=decision, groups="shop", cells=4, seed=block, **self.waiting)

    @property
    def book(self):
        return self.rng.choice(self.handles)

    def last_batch(self):
        return self.book.log()[-1].batch

    def in_force(self):
        left_out = set()
        for batch in reversed(self.batches):
            if batch.number not in left_out and batch.takes_out:
                left_out.add(batch.takes_out)
        return [batch for batch in self.batches if batch.number not in left_out]

    def outcomes(self):
        return {key: said for batch in self.in_force() for key, said in batch.reports.items()}

    def some(self, keys):
        return self.rng.sample(sorted(keys), min(len(keys), self.rng.choice([1, 2, 7])))

    def forecast(self, at=None):
        self.day += self.rng.choice([0, 0, 1])
        count = self.rng.choice([1, 3, 12])
        keys = [f"k{self.keys_made + n}" for n in range(count)]
        self.keys_made += count
        scores = [self.rng.random() for _ in keys]
        shops = [self.rng.choice("abc") for _ in keys]
        amounts = [self.rng.randint(1, 30) for _ in keys]
        at = at or self.day
        found = self.book.forecast_many(keys, scores, groups=shops, data={"amount": amounts}, at=at, allow_jump=True)
        rows = zip(keys, scores, shops, amounts, [at] * count, found.tolist(), found.action.tolist(), strict=True)
        self.issued |= {row[0]: row for row in rows}
        self.batches.append(Batch(self.last_batch() if count > 1 else None, keys))

    def repeat(self):
        for key in self.some(self.issued):
            _, score, shop, amount, _, *answer = self.issued[key]
            again = self.book.forecast(key, score, groups=shop, data={"amount": amount}, at=self.day)
            assert [again.p, again.action] == [self.book.get(key).p, self.book.get(key).action] == answer
            with pytest.raises(hc.InputError, match="other costs"):
                self.book.forecast(key, score, groups=shop, data={"amount": amount + 1}, at=self.day)

    def observe(self):
        in_time = {key for key, row in self.issued.items() if row[4] <= self.day}
        if keys := self.some(in_time - set(self.outcomes())):
            told = {key: self.rng.randint(0, 1) for key in keys}
            at = self.rng.choice([None, self.day])
            self.book.observe_many(keys, list(told.values()), at=at, allow_jump=True)
            self.batches.append(Batch(self.last_batch() if len(keys) > 1 else None, reports=told))

    def correct(self):
        said = self.outcomes()
        if told := {key: int(said.get(key) != 1) for key in self.some(self.issued)}:
            self.book.correct(list(told), list(told.values()))
            self.batches.append(Batch(self.last_batch(), reports=told))

    def void(self):
        said = self.outcomes()
        if keys := self.some([key for key in self.issued if said.get(key) != VOID]):
            self.book.void(keys)
            self.batches.append(Batch(self.last_batch(), reports=dict.fromkeys(keys, VOID)))

    def rebuild(self, takes_out=None, **options):
        self.book.rebuild(without=takes_out.number if takes_out else (), **options)
        before = self.in_force()
        self.batches.append(Batch(self.last_batch(), takes_out=takes_out and takes_out.number))
        gone = [key for batch in before if batch not in self.in_force() for key in batch.keys]
        self.batches[-1].reports = dict.fromkeys(gone, VOID)
        self.check_rebuilt()

    def change_the_costs(self):
        self.rebuild(forecaster=self.forecaster())

    def undo(self):
        if batches := [batch for batch in self.in_force() if batch.number]:
            self.rebuild(self.rng.choice(batches[-6:]))

    def mistype_a_date(self):
        self.forecast(at=self.day + YEAR)
        self.observe()
        self.forecast()
        self.rebuild(back_to=self.day, allow_jump=True)
        assert max(self.book.history()["stamped_at"].to_pylist()) <= self.day

    def mistype_the_winding_back(self):
        if self.issued:
            self.rebuild()
            before = self.book.history()
            self.rebuild(back_to=-YEAR, allow_jump=True)
            self.rebuild(self.batches[-1])
            assert self.book.history().to_pylist() == before.to_pylist()

    def restart(self):
        self.handles[0] = hc.Ledger(self.path)

    def replace_the_ledger(self):
        take_away(self.path)
        self.start()

    def check(self):
        rows = self.book.history().to_pylist()
        assert [tuple(row[name] for name in FACTS) for row in rows] == list(self.issued.values())
        said = {row["key"]: VOID if row["state"] == VOID else row["outcome"] for row in rows}
        assert said == dict.fromkeys(self.issued) | self.outcomes()
        counts = [self.counts(book) for book in (*self.handles, hc.Ledger(self.path))]
        assert counts[0] == counts[1] == counts[2]
        assert counts[0]["issued"] == len(self.issued) == sum(counts[0].values()) / 2

    def check_rebuilt(self):
        said = list(self.outcomes().values())
        counts = self.counts(self.book)
        assert counts["voided"] == said.count(VOID)
        if not self.waiting:
            held = self.book.status().forecaster.held
            assert (counts["resolved"] + held, counts["expired"]) == (len(said) - said.count(VOID), 0)

    def counts(self, book):
        status = book.status().forecaster
        return {name: getattr(status, name) for name in ("issued", "resolved", "open", "expired", "voided")}


WEIGHTS = {
    Model.forecast: 8,
    Model.observe: 8,
    Model.repeat: 1,
    Model.correct: 2,
    Model.void: 2,
    Model.rebuild: 1,
    Model.change_the_costs: 1,
    Model.undo: 4,
    Model.mistype_a_date: 1,
    Model.mistype_the_winding_back: 1,
    Model.restart: 1,
    Model.replace_the_ledger: 0.4,
}


@pytest.mark.parametrize(
    ("seed", "waiting"), list(enumerate([{}, {"expire_after": 3}, {"settle_after": 3, "on_expiry": 0}]))
)
def test_what_was_issued_never_changes_and_each_repair_does_what_it_says(path, seed, waiting, monkeypatch):
    monkeypatch.setattr(learner, "SAVE_EVERY", 30)
    monkeypatch.setattr(learner, "MOST_HELD", 8 + 20 * seed)
    model = Model(path, seed, waiting)
    steps = [*WEIGHTS, *model.rng.choices(list(WEIGHTS), list(WEIGHTS.values()), k=40)]
    for step in steps:
        step(model)
        model.check()
