"""A stream learns an outcome only when that is fair, and checks what it is told against what comes."""

import itertools

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.stream.fairness import sums, watch
from tests import streams
from tests.online.test_claims import recalibrator_for

EARLY_YES = "A yes after 3 days on average, a no after 30"
CREDIT = {"approve": [0, 10], "decline": [3, 3]}


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("lags", streams.LAGS)
def test_a_calibrated_model_is_left_alone_however_its_outcomes_come(lags, n_classes, rng):
    for traffic, rare in itertools.product(streams.TRAFFIC, (False, True)):
        stream = streams.reported(rng, lags, rows=30_000, traffic=traffic, rare=rare, n_classes=n_classes)
        assert streams.rise_in_brier(stream) <= (0.002 if n_classes == 2 else 0.005) / (5 if rare else 1)


@pytest.mark.parametrize("lags", [EARLY_YES, *streams.ENDLESS])
def test_those_streams_would_do_harm_if_each_outcome_were_learned_as_it_came(lags, rng):
    assert streams.rise_in_brier(streams.on_arrival(streams.reported(rng, lags, rows=30_000))) > 0.004


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("lags", streams.BLIND | streams.TELLING)
def test_a_biased_model_is_still_mended(lags, n_classes, rng):
    runs = [streams.reported(rng, lags, n_classes=n_classes, shift=0.8) for _ in range(3)]
    if lags in streams.BLIND:
        needed = 0.9 * sum(streams.rise_in_brier(streams.on_arrival(stream)) for stream in runs)
    else:
        needed = 0.85 * sum(streams.rise_in_brier(stream, settle_after=30.5) for stream in runs)
    assert sum(map(streams.rise_in_brier, runs)) <= needed < -0.02


@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_fixed_delay_loses_nothing(n_classes, rng):
    stream = streams.reported(rng, "All after 2 days", rows=9000, n_classes=n_classes, shift=0.8)
    stream |= {name: np.floor(stream[name]) for name in ("issued_at", "known_at")}
    unwatched = recalibrator_for(n_classes)
    unwatched.stream.watch.is_on = False
    np.testing.assert_array_equal(recalibrator_for(n_classes).replay(**stream), unwatched.replay(**stream))


def test_a_constant_score_that_is_too_low_is_mended_although_a_fifth_never_come(rng):
    y = rng.random(20_000) < 0.45
    forecasts = hc.Recalibrator(seed=0).replay(np.full(20_000, 0.2), y, resolved=rng.random(20_000) < 0.8)
    assert forecasts[2000:].mean() == pytest.approx(0.45, abs=0.02)


def test_early_yeses_are_used_while_it_waits(rng, monkeypatch):
    stream = streams.seasons(rng)
    gain = streams.rise_in_brier(stream)
    assert gain <= 0.85 * streams.rise_in_brier(stream, settle_after=30.5) < -0.001
    review = watch.Watch.review
    monkeypatch.setattr(watch.Watch, "review", lambda *args: review(*args)._replace(early=None))
    assert streams.rise_in_brier(stream) > gain / 2


def test_the_hotel_file(real_data):
    log = pd.read_csv(real_data / "hotel_bookings.csv.gz", parse_dates=["booked", "known"])
    forecasts = hc.Recalibrator(seed=0).replay(log.p, log.cancelled, issued_at=log.booked, known_at=log.known)
    assert hc.brier_score(log.cancelled, forecasts) <= 0.222


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"settle_after": 30}, {"expire_after": 30}])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_where_no_age_is_fair_the_raw_score_passes_and_status_names_the_cure(n_classes, options, rng):
    stream = streams.reported(rng, "Only the yeses", rows=20_000, n_classes=n_classes)
    stream["y"][:3] = n_classes - 1  # The first are learned, as nothing stands before them.
    stream["known_at"][:3] = stream["issued_at"][:3]
    f = recalibrator_for(n_classes, **options)
    classes = {"classes": range(3)} if n_classes == 3 else {}
    np.testing.assert_array_equal(f.replay(**stream, **classes)[6000:], stream["p"][6000:])
    status = f.status()
    assert (status.is_stalled, status.setting_needed, status.harm_bound) == (True, "on_expiry", None)
    assert status.held > 2500
    assert f"{status.held:,} outcomes are held" in status.promise
    assert "raw score passes through" in " ".join(repr(status).split())


def test_rows_that_settle_at_their_own_time_are_checked_too(rng):
    stream = streams.reported(rng, "Half of the noes never", rows=30_000)
    assert streams.rise_in_brier(stream | {"settle_at": stream["issued_at"] + 20}) <= 0.0005


@pytest.mark.parametrize("lags", streams.BLIND)
@pytest.mark.parametrize("lost", [0, 1])
def test_a_feed_that_breaks_after_a_long_good_run_is_noticed(lags, lost, rng):
    stream = streams.reported(rng, lags)
    stream["known_at"][(stream["y"] == lost) & (stream["issued_at"] > 90)] = np.inf
    f = hc.Recalibrator(seed=0)
    forecasts = f.replay(**stream)
    assert hc.brier_score(stream["y"], forecasts) <= hc.brier_score(stream["y"], stream["p"]) + 0.0005
    assert f.status().is_stalled


@pytest.mark.parametrize("lags", streams.BLIND)
def test_sound_reporting_seldom_stalls(lags, rng):
    """A stall fails `--fail-on-alarm`. Here the model drifts, and the reports stop for three days."""
    stalled = []
    for _ in range(5):
        stream = streams.reported(rng, lags, rows=30_000)
        stream["y"] = rng.random(30_000) < stream["p"] * np.where(stream["issued_at"] > 60, 0.5, 1)
        is_out = (stream["known_at"] > 40) & (stream["known_at"] < 43)
        stream["known_at"][is_out] = 43
        f = hc.Recalibrator(seed=0)
        for rows in np.split(np.arange(30_000), 60):
            f.replay(**{name: column[rows] for name, column in stream.items()})
            stalled.append(f.status().is_stalled)
    assert np.mean(stalled) <= 0.01


def test_a_warm_start_is_kept_while_the_first_outcomes_are_held(rng):
    past, stream = (streams.reported(rng, EARLY_YES, rows=20_000, shift=0.8) for _ in range(2))
    forecasts = hc.Recalibrator(seed=0).fit(past["p"], past["y"]).replay(**stream)
    assert forecasts[:4000].mean() > stream["p"][:4000].mean() + 0.07


def test_with_a_deadline_what_is_held_does_not_pile_up(rng, monkeypatch):
    monkeypatch.setattr(watch, "KEPT_PAST_EXPIRY", 2000)
    stream = streams.reported(rng, "Only the yeses", rows=30_000)
    f = hc.Recalibrator(expire_after=20, seed=0)
    f.replay(**stream)
    status = f.status()
    assert status.open < 8000 < status.held + 3000
    assert status.resolved < 5


@pytest.mark.slow
def test_hidden_rows_hold_nothing_up(rng):
    stream = streams.reported(rng, EARLY_YES, rows=40_000, shift=0.8)
    decision = hc.Decision.from_costs(CREDIT, hides="decline")
    gain, with_the_age = (
        streams.rise_in_brier(stream, decision=decision, **options) for options in ({}, {"settle_after": 30.5})
    )
    assert gain <= 0.85 * with_the_age < -0.005
    assert streams.rise_in_brier(streams.reported(rng, EARLY_YES, rows=40_000), decision=decision) <= 0.002


def test_an_age_that_the_yeses_overrun_stops_silence_being_learned(rng):
    stream = streams.reported(rng, "Only the yeses", rows=30_000)
    f = hc.Recalibrator(settle_after=3.6, on_expiry=0, seed=0)  # Three in ten come later.
    np.testing.assert_array_equal(f.replay(**stream)[3000:], stream["p"][3000:])
    status = f.status()
    assert (status.is_stalled, status.setting_needed, status.harm_bound) == (True, "settle_after", None)
    assert "leave out" not in status.promise
    assert not hc.backtest(hc.Recalibrator(settle_after=15, on_expiry=0), **stream).forecaster.is_stalled


def test_one_late_file_is_forgotten(rng):
    stream = streams.reported(rng, "Only the yeses", shift=0.8)
    stream["known_at"] = np.minimum(stream["known_at"], np.where(stream["y"], stream["issued_at"] + 9, np.inf))
    stream["known_at"][(stream["issued_at"] > 20) & (stream["issued_at"] < 23)] += 15
    f = hc.Recalibrator(settle_after=10, on_expiry=0, seed=0)
    forecasts = f.replay(**stream)
    assert not f.status().is_stalled
    assert f.stream.counts.set_aside > 0
    assert forecasts[-10_000:].mean() == pytest.approx(stream["y"][-10_000:].mean(), abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_action_after_which_no_yes_comes_teaches_nothing(n_classes, rng):
    stream = streams.reported(rng, "All after 2 days", rows=12_000, n_classes=n_classes)
    costs = {name: [*[cells[0]] * (n_classes - 1), cells[1]] for name, cells in CREDIT.items()}
    f = recalibrator_for(n_classes, decision=hc.Decision.from_costs(costs), settle_after=3, on_expiry=0)
    declined = []
    for score, y, at in zip(stream["p"], stream["y"].tolist(), stream["issued_at"], strict=True):
        issued = f.forecast(score, at=at)
        declined.append(issued.action == "decline")
        if y and not declined[-1]:
            f.observe(issued.id, y)
    assert min(np.mean(part) for part in np.split(np.array(declined), 12)) > 0.1
    status = f.status()
    assert (status.is_stalled, status.setting_needed, status.extra_cost_bound) == (True, "hides", None)
    assert "'decline'" in status.why_held
    assert status.resolved > 8000


def test_each_lag_is_below_the_age_of_its_bin(rng):
    for lag in np.exp(rng.uniform(-10, 40, 500)).tolist():
        place = sums.bin_of(lag)
        assert sums.age_of(place - 1) <= lag <= sums.age_of(place)


def calibrated(rng, rows=40_000, days=120):
    p = rng.beta(2, 2, rows)
    return p, rng.random(rows) < p, np.sort(rng.random(rows) * days), rng.random(rows)


AWKWARD = {
    "yeses come sooner from day 70": lambda p, y, t, u: t + np.where(y, np.where(t < 70, 15 * u, u), 20),
    "yeses come in a monthly file": lambda p, y, t, u: np.where(y, np.ceil((t + 0.01) / 30) * 30, t + 45),
    "a right guess is confirmed sooner": lambda p, y, t, u: t + np.where(y == (p > 0.5), 0.1, 20),
    "only a right guess is confirmed": lambda p, y, t, u: np.where(y == (p > 0.5), t + 0.1, np.inf),
}


@pytest.mark.parametrize("known", AWKWARD.values(), ids=AWKWARD)
def test_awkward_reporting_does_no_harm(rng, known):
    p, y, t, u = calibrated(rng)
    assert streams.rise_in_brier({"p": p, "y": y, "issued_at": t, "known_at": known(p, y, t, u)}) < 0.002


def test_days_that_are_sorted_by_score_hide_no_missing_noes(rng):
    p, y, t, u = calibrated(rng, days=40)
    order = np.lexsort((p, np.floor(t)))
    p, y, t = p[order], y[order], np.floor(t)
    forecaster = hc.Recalibrator(seed=0)
    forecasts = forecaster.replay(p, y, issued_at=t, known_at=np.where(y | (u < 0.1), t + 1, np.inf))
    assert abs(np.mean(forecasts - p)) < 0.005


def test_silence_is_not_believed_once_the_yeses_have_stopped(rng):
    p, y, t, _ = calibrated(rng)
    forecaster = hc.Recalibrator(settle_after=7, on_expiry=0, seed=0)
    forecasts = forecaster.replay(p, y, issued_at=t, known_at=np.where(y & (t < 60), t + 1, np.inf))
    assert forecasts[t > 75] == pytest.approx(p[t > 75], abs=0.002)
    assert forecaster.status().is_stalled
    assert "no row of late has had a yes" in forecaster.status().why_held
