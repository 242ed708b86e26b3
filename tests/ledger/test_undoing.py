"""A ledger from which a call is taken out, beside one that never got it. On both stores."""

import threading

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger.handle import forecaster_of, present_of
from hedgecast.ledger.relearning import Relearning
from hedgecast.tables import table
from tests.ledger.crashes import contents
from tests.ledger.test_repairs import learned

pytestmark = pytest.mark.filterwarnings("ignore:.* stamped")
SILENT_NOES = {"settle_after": 5, "on_expiry": 0}
KEYS = np.arange(1000)
YESES = KEYS[KEYS % 10 < 3]


def pair(place, **settings):
    return [hc.Ledger.create(place(), hc.Recalibrator(seed=0, **settings)) for _ in range(2)]


def take_out_the_last(book):
    book.rebuild(without=book.log()[-1].batch)


def report_yeses(book, keys, at):
    return book.observe_many(keys, np.ones(len(keys), int), at=at)


@pytest.mark.parametrize("days", [2, 9])
def test_outcomes_that_a_later_file_repeats_stand_on_its_word(place, days):
    slipped, calm = pair(place, **SILENT_NOES)
    for book in (slipped, calm):
        book.forecast_many(KEYS, [0.5] * 1000, at=0)
    batches = []
    for day in range(1, days):
        report_yeses(slipped, [*YESES, 9], at=day / 2)
        batches.append(slipped.log()[-1].batch)
    for book in (slipped, calm):
        report_yeses(book, YESES, at=days / 2)
        book.advance(9)
    slipped.rebuild(without=batches)
    assert learned(slipped) == learned(calm)
    assert slipped.audit().base_rate == 0.3
    assert slipped.history().drop("outcome_batch") == calm.history().drop("outcome_batch")
    assert slipped.log()[-1].details["removed"] == {"9": 1}


def test_a_file_that_was_sent_twice_is_taken_out_at_once(path):
    book = hc.Ledger.create(path, hc.Recalibrator())
    for _ in range(2):
        book.forecast_many(["a", "b"], [0.5, 0.5], at=1)
        report_yeses(book, ["a", "b"], at=2)
        book.correct("a", 1)
    assert [entry.kind for entry in book.log()] == ["forecast", "outcome"]
    take_out_the_last(book)
    assert book.history()["outcome"].to_pylist() == [1, None]


@pytest.mark.parametrize("waiting", [SILENT_NOES, {"expire_after": 5}])
@pytest.mark.parametrize("at", [1, None])
def test_the_right_outcomes_take_the_place_of_wrong_ones_whose_rows_have_closed(place, waiting, at):
    slipped, calm = pair(place, **waiting)
    keys = YESES if "on_expiry" in waiting else KEYS
    for book in (slipped, calm):
        book.forecast_many(KEYS, [0.5] * 1000, at=0)
    report_yeses(slipped, KEYS[::2], at)
    wrong = slipped.log()[-1].batch
    calm.observe_many(keys, np.isin(keys, YESES), at=at)
    for book in (slipped, calm):
        book.forecast("later", 0.5, at=7)
    slipped.rebuild(without=wrong)
    assert slipped.observe_many(keys, np.isin(keys, YESES), at=at).new == len(keys)
    assert slipped.status().need_rebuild == slipped.status().late == 0
    assert learned(slipped)[0][0] == learned(calm)[0][0]
    assert slipped.forecast("next", 0.5, at=7).p == calm.forecast("next", 0.5, at=7).p < 0.45


def test_an_outcome_that_would_have_been_late_anyway_takes_no_place(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=5))
    book.forecast_many(["old", "a", "b", "c"], [0.5] * 4, at=[0, 6, 6, 6])
    report_yeses(book, ["a", "b"], at=7)
    wrong = book.log()[-1].batch
    book.forecast("later", 0.5, at=12)
    book.rebuild(without=wrong)
    with pytest.warns(UserWarning, match="1 outcomes were known in time"):
        assert report_yeses(book, ["old", "a", "b"], at=[2, 12, 8]).late == 2
    book.observe("c", 1)
    assert book.status().need_rebuild == 1
    book.rebuild()
    assert book.history()["state"].to_pylist() == ["expired", "expired", "resolved", "resolved", "open"]


def test_the_right_forecasts_get_the_keys_and_the_outcomes_of_wrong_ones(path):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0, **SILENT_NOES))
    book.forecast_many(KEYS, [0.9] * 1000, at=0)
    report_yeses(book, YESES, at=1)
    forecasts, outcomes = (entry.batch for entry in book.log())
    book.rebuild(without=forecasts)
    taking_out = book.log()[-1].batch
    assert book.forecast_many(KEYS, [0.3] * 1000, at=1).tolist() == pytest.approx([book.get(0).p] * 1000)
    book.advance(9)
    for _ in range(2):
        assert (book.audit().rows, book.audit().base_rate, book.status().forecaster.resolved) == (1000, 0.3, 1000)
        book.rebuild()
    history = book.history()
    assert history["key"].to_pylist() == [*map(str, KEYS)] * 2
    assert (history["score"][0].as_py(), history["state"][0].as_py()) == (0.9, "void")
    with pytest.raises(hc.InputError, match="forecast again since"):
        book.rebuild(without=taking_out)
    book.rebuild(without=outcomes)
    assert book.history()["outcome"][1000:].null_count == 1000


@pytest.mark.parametrize("cure", ["take out", "erase"])
def test_later_rows_are_learned_in_the_order_that_they_would_have_had(place, cure, rng):
    slipped, calm = pair(place)
    for day in range(6):
        keys, p = np.arange(200) + 200 * day, rng.random(200)
        if day == 2:
            slipped.forecast_many(["x", "y"], [0.5] * 2, at=day)
            take_out_the_last(slipped) if cure == "take out" else slipped.erase(["x", "y"])
        for book in (hc.Ledger(slipped.sessions.store.address), calm):
            book.forecast_many(keys, p, at=day)
            book.observe_many(keys, p > 0.7, at=day)
    for _ in range(2):
        np.testing.assert_array_equal(
            *(present_of(book).forecaster.algorithm.state.experts for book in (slipped, calm))
        )
        for book in (slipped, calm):
            book.rebuild()


def test_a_first_file_that_lacked_its_times_is_sent_again_with_them(path):
    book = hc.Ledger.create(path, hc.Recalibrator())
    book.forecast_many(["a", "b"], [0.5, 0.5])
    take_out_the_last(book)
    book.forecast_many(["a", "b"], [0.5, 0.5], at=np.datetime64("2024-01-01"))
    book.observe("a", 1, at=np.datetime64("2024-01-02"))
    book.rebuild()
    assert book.history()["state"].to_pylist() == ["void", "void", "resolved", "open"]


def test_withdrawn_rows_age_no_other_where_time_is_in_rows(path):
    book = hc.Ledger.create(path, hc.Recalibrator(expire_after=10))
    book.forecast_many(["a", "b"], [0.5] * 2)
    book.forecast_many(range(50), [0.5] * 50)
    wrong = book.log()[-1].batch
    book.forecast_many(["c", "d"], [0.5] * 2)
    report_yeses(book, ["a", "c"], at=None)
    book.rebuild(without=wrong)
    book.forecast("e", 0.5)
    status = book.status().forecaster
    assert (status.resolved + status.held, status.expired, status.voided) == (2, 0, 50)
    assert book.history()["stamped_at"].to_pylist()[-3:] == [2, 3, 4]


def test_a_void_that_is_undone_brings_back_no_outcome_that_was_taken_out_or_never_was(path):
    book = hc.Ledger.create(path, hc.Recalibrator())
    book.forecast_many(["a", "b", "c"], [0.5] * 3)
    report_yeses(book, ["a", "b"], at=None)
    book.void(["a", "c"])
    _, outcomes, void = (entry.batch for entry in book.log())
    book.rebuild(without=outcomes)
    book.rebuild(without=void)
    assert (book.history()["state"].to_pylist(), book.status().forecaster.open) == (["open"] * 3, 3)


def test_a_void_and_its_undoing_leave_a_row_that_was_brought_back_as_it_was(path):
    book = hc.Ledger.create(path, hc.Recalibrator())
    book.forecast_many(["a", "b"], [0.5] * 2, at=0)
    take_out_the_last(book)
    book.correct("a", 1)
    book.rebuild()
    before = book.status().forecaster
    book.void("a")
    take_out_the_last(book)
    assert book.status().forecaster == before


def test_a_file_that_is_stored_in_parts_is_one_batch(path, run, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_CELLS", 1)
    (tmp_path / "log.csv").write_text("key,p,y\n" + "".join(f"{key},0.5,{key % 2}\n" for key in range(5000)))
    book = hc.Ledger.create(path, hc.Recalibrator())
    run("ledger", "forecast", path, "log.csv", "--key", "key", "--prob", "p", "--out", "out.csv")
    run("ledger", "observe", path, "log.csv", "--key", "key", "--outcome", "y")
    run("ledger", "void", path, "log.csv", "--key", "key")
    assert len(contents(book)["journal"]) > 3
    assert [entry.rows for entry in book.log()] == [5000] * 3
    book.rebuild(without=[entry.batch for entry in book.log()[1:]])
    assert book.status().forecaster.open == 5000


def costs(block, n_classes=2):
    return hc.Decision.from_costs({"allow": [0, 10, 20][:n_classes], "block": [block] * n_classes})


@pytest.mark.parametrize("by_replay", [False, True])
@pytest.mark.parametrize("inputs", ["none", "groups", "features", "classes"])
def test_new_settings_keep_the_warm_start(tmp_path, inputs, by_replay, rng):
    shops = rng.choice(["north", "south"], 4000)
    y = rng.random(4000) < np.where(shops == "north", 0.1, 0.5)
    settings = {"groups": {"groups": "shop"}, "features": {"features": ["shop"]}}.get(inputs, {})
    kind = hc.MulticlassRecalibrator if inputs == "classes" else hc.Recalibrator
    score = [0.1, 0.6, 0.3] if inputs == "classes" else 0.8
    n_classes = max(np.size(score), 2)
    warm = kind(decision=costs(2, n_classes), **settings)
    getattr(warm, "replay" if by_replay else "fit")([score] * 4000, y, **{name: {"shop": shops} for name in settings})
    book = hc.Ledger.create(tmp_path / "a.db", warm)

    def forecast(key):
        return np.ravel(book.forecast(key, score, **{name: {"shop": "north"} for name in settings}).p)[:2][-1]

    before = forecast("a")
    assert before < 0.4
    for age in (9, 20):
        book.rebuild(kind(decision=costs(age / 3, n_classes), expire_after=age, **settings))
        assert forecast(age) == pytest.approx(before, abs=0.05)
        assert hc.Ledger(book.path).status().forecaster.voided == 0
    take_out_the_last(book)
    assert (forecaster_of(book).expire_after, forecast("b")) == (9, pytest.approx(before, abs=0.05))


def test_a_warm_start_that_cannot_be_kept_is_not_lost(tmp_path):
    warm = hc.FosterHart()
    warm.replay(y=[0, 1, 1] * 30)
    book = hc.Ledger.create(tmp_path / "a.db", warm)
    with pytest.raises(hc.InputError, match="cannot take that over"):
        book.rebuild(hc.FosterHart(expire_after=9))


@pytest.mark.parametrize("waiting", [{}, {"expire_after": 2}, {"settle_after": 2, "on_expiry": 0}])
def test_writers_go_on_while_a_file_is_rebuilt_and_nothing_of_theirs_is_lost(tmp_path, waiting, monkeypatch, rng):
    busy, calm = pair(iter([tmp_path / "a.db", tmp_path / "b.db"]).__next__, decision=costs(4), **waiting)
    p = rng.random(1200)

    def work(book, days):
        for day in days:
            keys = np.arange(100) + 100 * day
            book.forecast_many(keys, p[keys], at=day)
            book.observe_many(keys[10:], p[keys[10:]] > 0.6, at=day)
            if day == 8:
                book.observe(700, 1, at=day)
                book.void([701, 702])
                book.override(703, "block")
                book.retrained("v2")

    def write_meanwhile(relearning, *args, **options):
        monkeypatch.undo()
        relearning.run_to(*args, **options)
        writer = threading.Thread(target=work, args=(hc.Ledger(busy.path), range(8, 12)), daemon=True)
        writer.start()
        writer.join(60)
        assert not writer.is_alive()

    for book in (busy, calm):
        work(book, range(8))
        book.correct(15, 1 - int(p[15] > 0.6))
    monkeypatch.setattr(Relearning, "run_to", write_meanwhile)
    busy.rebuild()
    work(calm, range(8, 12))
    calm.rebuild()
    assert busy.history() == calm.history()
    assert learned(busy) == learned(calm)


def test_a_repair_of_a_closed_row_during_a_rebuild_calls_for_another(tmp_path, monkeypatch):
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator())
    book.forecast_many(["a", "b"], [0.5] * 2)
    report_yeses(book, ["a", "b"], at=None)
    book.forecast("c", 0.5)

    def correct_meanwhile(relearning, *args, **options):
        monkeypatch.undo()
        relearning.run_to(*args, **options)
        book.correct("a", 0)

    monkeypatch.setattr(Relearning, "run_to", correct_meanwhile)
    book.rebuild()
    assert (book.status().need_rebuild, book.history()["outcome"][0].as_py()) == (1, 0)


def test_an_alarm_that_is_acknowledged_just_after_a_large_file_stays_off(path, rng):
    book = hc.Ledger.create(path, hc.Recalibrator(seed=0))
    days = np.repeat(np.arange(60), 100)
    book.forecast_many(range(6000), [0.8] * 6000, at=days)
    book.observe_many(range(6000), rng.random(6000) < 0.2, at=days)
    assert book.acknowledge("the old model")
    for step in (lambda: None, lambda: book.forecast("a", 0.2, at=60), book.rebuild):
        step()
        assert (book.status().alarm.on, book.status().score_alarm.on) == (False, False)
