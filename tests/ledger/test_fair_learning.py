"""Single steps, `replay` and a ledger hold and learn the same outcomes. And a ledger's advice on them works."""

import re
import shlex

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger import learner
from hedgecast.saving import dumps, loads
from hedgecast.stream import batch
from tests import streams
from tests.online.test_claims import recalibrator_for

CREDIT = {"approve": [0, 10], "decline": [3, 3]}
WAITING = [{}, {}, {"expire_after": 12}, {"settle_after": 8}, {"settle_after": 4, "on_expiry": 0}, "settle_at"]


class Drawn:
    """A stream by the day, and a forecaster for it, with options that are drawn at random."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.n_classes = int(rng.choice([2, 2, 3]))
        lags = list(streams.LAGS)[seed % len(streams.LAGS)]
        self.log = streams.reported(rng, lags, rows=2500, days=50, n_classes=self.n_classes, shift=1.5)
        self.log |= {name: np.floor(self.log[name]) for name in ("issued_at", "known_at")}
        self.log["known_at"][self.log["known_at"] >= 49] = np.inf
        self.options = WAITING[seed % len(WAITING)]
        if self.options == "settle_at":
            self.options = {}
            self.log["settle_at"] = self.log["issued_at"] + rng.choice([2, 9, np.nan], 2500)
        if hides := rng.choice([None, "", "decline"]):
            costs = {name: [*[cells[0]] * (self.n_classes - 1), cells[1]] for name, cells in CREDIT.items()}
            self.options = self.options | {"decision": hc.Decision.from_costs(costs, hides=hides), "explore": 0.2}
        self.classes = {"classes": range(3)} if self.n_classes == 3 else {}

    def forecaster(self):
        return recalibrator_for(self.n_classes, **self.options)

    def replayed(self, parts):
        f, found = self.forecaster(), []
        for rows in np.array_split(np.arange(2500), parts):
            found.append(np.array(f.replay(**{name: each[rows] for name, each in self.log.items()}, **self.classes)))
            f = loads(dumps(f), "test")
        return f, np.concatenate(found)

    def days(self):
        """Each day's rows, and then those whose outcomes come that day, in any order."""
        for day in range(50):
            told = np.flatnonzero(self.log["known_at"] == day)
            yield day, np.flatnonzero(self.log["issued_at"] == day), np.random.default_rng(day).permutation(told)

    def settle_at(self, rows):
        return self.log["settle_at"][rows] if "settle_at" in self.log else None


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(33))
def test_single_steps_equal_replay(seed):
    case = Drawn(seed)
    whole, expected = case.replayed(1)
    cut, in_parts = case.replayed(7)
    np.testing.assert_array_equal(in_parts, expected)
    assert cut.status() == whole.status()
    f = case.forecaster()
    drops_late_ones = f.stream.settling.has_deadline and f.on_expiry == "drop"
    for day, rows, told in case.days():
        for row in rows.tolist():
            if row % 16 == 0:
                assert expected[row].tolist() in f.distribution(case.log["p"][row], at=day)[0].tolist()
            found = f.forecast(case.log["p"][row], at=day, settle_at=case.settle_at(row))
            np.testing.assert_array_equal(found.p, expected[row])
        for row in told.tolist():
            if not (drops_late_ones and day > case.log["issued_at"][row] + f.stream.settling.age):
                f.observe(row, int(case.log["y"][row]), at=day)
    assert f.status() == whole.status()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.* known in time")
@pytest.mark.parametrize("seed", range(0, 44, 3))
def test_a_ledger_equals_replay_in_little_memory_and_after_a_rebuild(seed, path, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(learner, "MOST_HELD", 40)
        monkeypatch.setattr(batch, "BACKLOG_NUMBERS", 1000)
    monkeypatch.setattr(learner, "SAVE_EVERY", 300)
    case = Drawn(seed + seed // 2 % 3)
    whole, expected = case.replayed(1)
    books = hc.Ledger.create(path, case.forecaster()), hc.Ledger(path)
    for day, rows, told in case.days():
        found = books[day % 2].forecast_many(rows, case.log["p"][rows], at=day, settle_at=case.settle_at(rows))
        np.testing.assert_array_equal(found, expected[rows])
        if len(told):
            books[day % 3 % 2].observe_many(told, case.log["y"][told], at=day, **case.classes)
    assert books[0].status().forecaster == hc.Ledger(path).status().forecaster == whole.status()
    books[1].rebuild()
    assert books[0].status().forecaster == whole.status()


def test_a_held_outcome_is_in_no_audit_and_can_be_corrected_or_made_void(path):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    book.forecast_many(range(4), [0.5] * 4)
    book.observe_many([1, 2, 3], [1, 1, 1])
    book.forecast("next", 0.5)
    assert (book.status().forecaster.held, book.status().after) == (3, None)
    with pytest.raises(hc.InputError, match="3 outcomes are held"):
        book.audit()
    assert (book.correct(1, 0).need_rebuild, book.void(2).need_rebuild) == (0, 0)
    assert (book.status().forecaster.held, book.status().forecaster.voided) == (2, 1)
    book.observe(0, 0)
    found = hc.Ledger(path).status()
    assert (found.forecaster.held, found.forecaster.resolved, found.after.base_rate) == (0, 3, 1 / 3)
    assert book.forecast("last", 0.5).p < 0.5


class Lender:
    """Reports each default after three days, and nothing else. The true rate is half as much again as the scores'."""

    def __init__(self, run, *options, dated=True, hides=False):
        self.run, self.dated, self.hides = run, dated, hides
        run("ledger", "init", "book.db", "--seed", "0", *options)
        self.book = hc.Ledger("book.db")
        self.rng = np.random.default_rng(0)
        self.defaults = []

    def work(self, days):
        """Return the mean score and the mean forecast of the last ten days."""
        means = []
        for day in range(len(self.defaults), len(self.defaults) + days):
            at = np.datetime64("2024-01-01") + day if self.dated else None
            if day >= 3 and len(keys := self.defaults[day - 3]):
                self.book.observe_many(keys, np.ones(len(keys), int), at=at)
            keys, p = np.arange(300) + 300 * day, self.rng.beta(2, 10, 300)
            found = self.book.forecast_many(keys, p, at=at)
            is_seen = found.action != "decline" if self.hides else True
            self.defaults.append(keys[(self.rng.random(300) < 1.5 * p) & is_seen])
            means.append((p.mean(), found.mean()))
        return np.mean(means[-10:], axis=0)

    def follow_the_advice(self, **blanks):
        step = self.run.json("ledger", "status", "book.db", "--fail-on-alarm", code=1)["next_step"]
        words = shlex.split(re.search("`hedgecast (ledger rebuild [^`]*)`", step)[1])
        self.run(*(blanks.get(word, word) for word in words), "book.db")
        score, forecast = self.work(25)
        assert forecast == pytest.approx(1.5 * score, rel=0.12)
        assert not self.book.status().forecaster.why_held


@pytest.mark.parametrize("options", [(), ("--settle-after", "5d"), ("--expire-after", "5d")])
def test_silence_that_was_not_declared(run, options):
    lender = Lender(run, *options)
    score, forecast = lender.work(20)
    assert forecast == score
    found = lender.book.status()
    assert (found.conclusion, found.after, found.forecaster.setting_needed) == ("cannot tell", None, "on_expiry")
    assert "Stalled" in found.to_html()
    assert re.search(r"hedgecast_stalled\S* 1.0", lender.book.metrics())
    lender.follow_the_advice(AGE="5d", OUTCOME="0")


@pytest.mark.parametrize(("age", "dated"), [("2d", True), ("7", False)])
def test_an_age_that_is_too_short(run, age, dated):
    lender = Lender(run, "--settle-after", age, "--on-expiry", "0", dated=dated)
    score, forecast = lender.work(15)
    assert forecast == score
    lender.follow_the_advice()


def test_an_action_that_hides_and_was_not_named(run):
    costs = "--cost", "approve=0,10", "--cost", "decline=3,3"
    lender = Lender(run, "--settle-after", "5d", "--on-expiry", "0", *costs, hides=True)
    lender.work(20)
    found = lender.book.status()
    assert (found.cost, found.forecaster.setting_needed) == (None, "hides")
    assert found.before.base_rate > 1.3 * found.before.mean_forecast  # The declined rows do not count as noes.
    lender.follow_the_advice(ACTION="decline")


@pytest.mark.parametrize("is_noted", [True, False])
def test_under_a_capacity_no_regret_is_stated(path, rng, is_noted):
    book = hc.Ledger.create(path, hc.Recalibrator(decision=hc.Decision.from_costs(CREDIT), seed=0))
    p = rng.random(1000)
    book.forecast_many(range(500), p[:500], capacity={"decline": 500})
    book.observe_many(range(500), rng.random(500) < p[:500])
    assert book.status().forecaster.regret is not None
    book.forecast_many(range(500, 1000), p[500:], capacity={"decline": 10})
    book.forecast("next", 0.1)
    if not is_noted:  # As in a ledger that an earlier release wrote.
        with book.sessions.open() as session:
            session.database.rows("DELETE FROM state WHERE name = 'capped'")
    found = book.status(window=1 if is_noted else None).forecaster
    assert {found.regret, found.regret_bound, found.extra_cost, found.extra_cost_bound} == {None}
    assert "capacity" in found.promise


def test_a_stalled_ledger_gives_no_audit_of_silence_that_it_does_not_believe(path):
    book = hc.Ledger.create(path, hc.Recalibrator(settle_after=7, on_expiry=0, seed=0))
    book.forecast_many([f"k{row}" for row in range(2000)], np.full(2000, 0.2))
    status = book.status()
    assert status.forecaster.is_stalled
    assert status.after is None
