"""What every forecaster must do."""

import itertools
import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.inputs import limits
from hedgecast.saving import dumps
from tests.forecasters import FORECASTERS, WAITING, Case, N


@pytest.fixture(params=FORECASTERS)
def case(request):
    return Case(*FORECASTERS[request.param])


@pytest.mark.parametrize("waiting", WAITING)
@pytest.mark.parametrize("delay", [0, 1, 6, 7])
def test_steps_equal_replay(case, delay, waiting):
    stepped, replayed, forecasts = case.make(**waiting), case.make(**waiting), []
    for row in range(N):
        values, chances = stepped.distribution(case.score(row))
        issued = stepped.forecast(case.score(row))
        assert issued.id == row
        assert chances.sum() == pytest.approx(1)
        assert any(np.array_equal(value, issued.p) for value in values)
        forecasts.append(issued.p)
        if row >= delay and (delay <= 6 or not waiting or "on_expiry" in waiting):
            stepped.observe(row - delay, case.y[row - delay])
    np.testing.assert_array_equal(case.replay(replayed, delay=delay), forecasts)
    assert stepped.status() == replayed.status()


@pytest.mark.parametrize("waiting", WAITING)
def test_steps_equal_replay_with_times_and_outcomes_out_of_order(case, waiting):
    f, forecasts = case.make(**waiting), []
    events = [(t, 0, row) for row, t in enumerate(case.issued)]
    in_time = case.known <= case.issued + (6 if waiting and "on_expiry" not in waiting else 99)
    events += [(t, 1, row) for row, t in enumerate(case.known) if in_time[row]]
    for t, is_outcome, row in sorted(events):
        if is_outcome:
            f.observe(row, case.y[row], at=t)
        else:
            forecasts.append(f.forecast(case.score(row), at=t))
    # An outcome known at time t must not inform a forecast of the same time, so forecasts come first above.
    np.testing.assert_array_equal(case.replay(case.make(**waiting), timed=True), [x.p for x in forecasts])


@pytest.mark.parametrize("waiting", WAITING)
@pytest.mark.parametrize("options", [{"delay": 5}, {"timed": True}])
def test_cutting_saving_and_loading_change_nothing(case, waiting, options, tmp_path):
    whole, f, parts = case.make(**waiting), case.make(**waiting), []
    for start, stop in itertools.pairwise([0, 1, 2, 50, 53, 222, N]):
        parts.append(case.replay(f, slice(start, stop), **options))
        hc.save(f, tmp_path / "f.json")
        f = pickle.loads(pickle.dumps(hc.load(tmp_path / "f.json")))
    np.testing.assert_array_equal(np.concatenate(parts), case.replay(whole, **options))
    assert dumps(f) == dumps(whole)


def test_steps_carry_on_from_a_replay_with_outcomes_pending(case):
    f = case.make()
    case.replay(f, slice(300), delay=5)
    forecasts = []
    for row in range(300, N):
        forecasts.append(f.forecast(case.score(row)).p)
        if row >= 305:
            f.observe(row - 5, case.y[row - 5])
    np.testing.assert_array_equal(forecasts, case.replay(case.make(), delay=5)[300:])


def test_an_outcome_not_yet_known_changes_no_forecast(case):
    before = case.replay(case.make(), timed=True)
    now = case.issued[200]
    case.y = np.where(case.known >= now, (case.y + 1) % case.n_classes, case.y)
    after = case.replay(case.make(), timed=True)
    np.testing.assert_array_equal(after[case.issued <= now], before[case.issued <= now])


def test_bad_calls_change_nothing(case):
    f = case.make(expire_after=50)
    case.replay(f, slice(60), delay=3)
    open_id = f.forecast(case.score(0)).id
    state, p, y = dumps(f), case.score(slice(3)), case.y[:3]
    calls = [
        *(lambda score=score: f.forecast(score) for score in (np.nan, 1.5, "0.5", [0.3, 0.3, 0.1])),
        *(lambda key=key: f.observe(key, 1) for key in (0, 59, 61, -1, "a", None, 60.0)),
        *(lambda y=y: f.observe(open_id, y) for y in (0.5, np.nan, "yes", None, 99)),
        lambda: f.forecast(case.score(0), at=5.0),
        lambda: f.forecast(case.score(0), groups="a"),
        lambda: f.replay(p, [0, 1, 99]),
        lambda: f.replay(p, []),
        lambda: f.replay(p, y, delay=-1),
        lambda: f.replay(p, y, known_at=[1, 2, 3]),
        lambda: f.replay(p, y, issued_at=[1, 2, 3]),
        lambda: f.replay(np.full(3, np.nan), y),
    ]
    for call in calls:
        with pytest.raises(hc.InputError):
            call()
    f.distribution(case.score(0))
    assert dumps(f) == state


def test_inputs_are_left_alone_and_state_does_not_grow(case):
    f, p, y, sizes = case.make(), case.p.copy(), case.y.copy(), []
    for _ in range(30):
        case.replay(f, delay=3)
        sizes.append(
            sum(array.size for array in f.algorithm.state) + len(f.stream.memory.entries) + len(f.stream.memory.queue)
        )
    assert len(set(sizes)) == 1
    np.testing.assert_array_equal(case.p, p)
    np.testing.assert_array_equal(case.y, y)


def test_silent_rows_expire_and_are_counted(case):
    resolved = np.arange(N) % 2 == 0
    dropped, counted = case.make(expire_after=9), case.make(settle_after=9, on_expiry=1)
    for f in (dropped, counted):
        case.replay(f, resolved=resolved)
    found = dropped.status()
    assert (found.expired, found.open - found.held, found.resolved + found.held) == (195, 5, 200)
    assert (counted.status().expired, counted.status().open, counted.status().resolved) == (195, 10, 390)


def test_dates_work_as_numbers_do(case):
    def dates(hours):
        seconds = np.where(np.isinf(hours), 0, hours * 3600).astype("timedelta64[s]")
        return np.where(np.isinf(hours), np.datetime64("NaT", "s"), np.datetime64("2024-01-01") + seconds)

    f = case.make(settle_after=timedelta(hours=6))
    dated = case.replay(f, issued_at=dates(case.issued), known_at=dates(case.known))
    np.testing.assert_array_equal(dated, case.replay(case.make(settle_after=6), timed=True))
    with pytest.raises(hc.InputError, match="has passed"):
        f.forecast(case.score(0), at=datetime(2024, 1, 2, tzinfo=UTC))
    f.advance(datetime(2025, 1, 1))
    assert f.status().open == f.status().held
    with pytest.raises(hc.InputError, match="timedelta"):
        case.replay(case.make(settle_after=6), issued_at=dates(case.issued))


def test_too_many_open_forecasts_are_refused(case, monkeypatch):
    monkeypatch.setattr(limits, "OPEN_FORECASTS", 200)
    f = case.make()
    with pytest.raises(hc.InputError, match="expire_after"):
        case.replay(f, delay=201)
    case.replay(f, slice(200), delay=500)
    with pytest.raises(hc.InputError, match="open forecasts"):
        f.forecast(case.score(0))


def test_no_seed_is_fresh_randomness_that_saving_keeps(tmp_path):
    y = np.random.default_rng(0).integers(2, size=300)
    f = hc.FosterHart(grid=5)
    hc.save(f, tmp_path / "f.json")
    forecasts = f.replay(y=y)
    np.testing.assert_array_equal(hc.load(tmp_path / "f.json").replay(y=y), forecasts)
    assert (hc.FosterHart(grid=5).replay(y=y) != forecasts).any()
