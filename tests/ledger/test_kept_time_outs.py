"""A live time-out in a ledger, on both stores."""

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.decide import rent_or_buy as rb
from hedgecast.ledger import learner


@pytest.fixture
def needs(rng):
    score = rng.normal(size=400)
    return pd.DataFrame(
        {"score": score, "minutes": rng.lognormal(2.3 + 1.5 * score), "price": rng.choice([5, 20], 400)}
    )


def rule(**options):
    return hc.LiveRentOrBuy(price=10, rent=0.5, explore=0.2, memory=50, seed=0, **options)


def test_it_gives_the_buy_times_of_the_rule_in_memory_through_restarts(path, needs, monkeypatch):
    monkeypatch.setattr(learner, "SAVE_EVERY", 70)
    expected = rule().replay(needs.score, needs.minutes, price=needs.price, delay=3)
    book, found = hc.Ledger.create(path, rule()), []
    for key, need in needs.iterrows():
        book = hc.Ledger(path) if key % 25 == 0 else book
        found.append(book.start(key, need.score, price=need.price).buy_time)
        if key >= 3:
            lasted = needs.minutes[key - 3]
            book.observe(key - 3, lasted if lasted <= found[key - 3] else None)
    np.testing.assert_array_equal(found, expected)
    assert len(set(found)) > 10
    assert book.start(7, needs.score[7], price=needs.price[7]).buy_time == found[7]

    status = book.status()
    costs = rb.cost(needs.minutes, found, price=needs.price, rent=0.5)[:-3]
    assert (status.time_outs.rows, status.forecaster.open, status.conclusion) == (397, 3, "cannot tell")
    assert status.time_outs.cost == pytest.approx(costs.mean())
    assert status.time_outs.bought == pytest.approx(np.mean((needs.minutes > found)[:-3]))
    assert "timed out" in status.to_html()
    assert "hedgecast_time_out_cost" in book.metrics()


def test_a_wrong_duration_is_mended_and_a_copy_carries_on(place, needs):
    wrong, right = (hc.Ledger.create(place(), rule()) for _ in range(2))
    for book, durations in ((wrong, np.full(400, 0.01)), (right, needs.minutes)):
        book.forecast_many(needs.index, needs.score, data=needs)
        book.observe_many(needs.index, durations)
        book.start("first", 0.0)
    assert wrong.correct(needs.index, needs.minutes).need_rebuild == 400
    wrong.rebuild()
    later = [book.forecast_many(range(400, 500), needs.score[:100]).p for book in (wrong.copy_to(place()), right)]
    np.testing.assert_array_equal(*later)
    assert np.ptp(later[0]) > 0


def test_what_is_for_probabilities_is_refused(path, tmp_path):
    book = hc.Ledger.create(path, rule())
    book.start("a")
    calls = {
        "duration must be": lambda: book.observe("a", -1),
        "0 or more": lambda: book.observe_many(["a"], [np.nan]),
        "no label": lambda: book.observe("a", 1, pos_label=1),
        "no groups": lambda: book.forecast("b", 0.5, groups="x"),
        "above 0": lambda: book.start("b", price=0),
        "no probabilities": book.audit,
        "no tracker": book.reset_tracker,
        "same kind": lambda: book.rebuild(hc.Recalibrator()),
        "SQL": lambda: hc.to_sql(book, "p"),
        "no time-out": lambda: hc.Ledger.create(tmp_path / "other.db", hc.Recalibrator()).start("a", 0.5),
    }
    for message, call in calls.items():
        with pytest.raises(hc.InputError, match=message):
            call()


def test_the_commands(run, needs):
    needs.assign(key=needs.index).to_csv("needs.csv", index=False)
    run(
        "rent-or-buy",
        "needs.csv",
        "--duration",
        "minutes",
        "--score",
        "score",
        "--price",
        10,
        "--live",
        "--save",
        "m.json",
    )
    run("ledger", "init", "book.db", "--from", "m.json")
    issue = ["ledger", "forecast", "book.db", "needs.csv", "--key", "key", "--prob", "score", "--row-price", "price"]
    run(*issue, "--out", "out.csv")
    out = pd.read_csv("out.csv")
    assert rb.worst_ratio(out.buy_time, price=out.price).max() <= 10 + 1e-9
    out.assign(minutes=out.minutes.mask(out.minutes > out.buy_time, np.inf).mask(out.index >= 390)).to_csv("ended.csv")
    assert run.json("ledger", "observe", "book.db", "ended.csv", "--key", "key", "--outcome", "minutes")["new"] == 390
    out.assign(minutes="long").to_csv("typed.csv")
    assert "duration of 0" in run.error(
        "ledger", "correct", "book.db", "typed.csv", "--key", "key", "--outcome", "minutes"
    )
    cost = rb.cost(out.minutes, out.buy_time, price=out.price)[:390].mean()
    assert run.json("ledger", "status", "book.db")["time_outs"]["cost"] == pytest.approx(cost)
    run("ledger", "export", "book.db", "--out", "history.csv")
    assert pd.read_csv("history.csv").buy_time.tolist() == out.buy_time.tolist()
