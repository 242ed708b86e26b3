"""Logs on which a careless verdict is wrong."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from tests import logs


def test_a_game_forecast_every_minute_is_one_event(real_data):
    log = pd.read_csv(real_data / "basketball_in_game.csv.gz").query("prob1_outcome != 0.5")
    assert hc.audit(log.prob1_outcome, log.prob1).conclusion == "cannot tell"
    found = hc.audit(log.prob1_outcome, log.prob1, clusters=log.game)
    assert 0.05 < found.test.p_value < 0.3
    assert not found.miscalibrated


def test_flights_drift_and_have_no_lasting_bias():
    log = hc.flights()
    found = hc.audit(log["late"], log["p"], times=log["issued_at"])
    assert found.miscalibrated
    assert not found.biased
    assert "hedgecast backtest" in found.next_step
    by_month = pd.DataFrame(log).groupby(log["issued_at"].astype("datetime64[M]"))
    assert [period.start for period in found.periods] == list(by_month.groups)
    expected = by_month.agg({"carrier": "size", "p": "mean", "late": "mean"})
    np.testing.assert_allclose([(each.rows, each.forecast, each.observed) for each in found.periods], expected)


def test_the_class_at_fault_is_named(real_data):
    log = pd.read_csv(real_data / "soccer_matches.csv.gz")
    p = log[["home", "draw", "away"]].to_numpy() * [1, 0.5, 1]
    found = hc.audit(log.result, p / p.sum(axis=1, keepdims=True), classes=["home", "draw", "away"])
    assert "Miscalibrated. Forecasts of the class 'draw' are" in found.verdict
    assert "too confident" not in found.verdict


def test_a_year_that_is_wrong_only_in_june(rng):
    days = np.datetime64("2023-01-01") + rng.integers(365, size=20_000)
    p = rng.uniform(0.1, 0.9, len(days))
    june = days.astype("datetime64[M]") == np.datetime64("2023-06")
    found = hc.audit(rng.random(len(p)) < expit(logit(p) + 0.7 * june), p, times=days)
    assert found.drift.p_value < 0.01
    assert "Forecasts in June 2023 are" in found.verdict
    assert "hedgecast backtest" in found.next_step


def test_a_fixed_bias_is_sent_to_fit_by_both_commands(rng):
    log = logs.shocked(rng, bias=0.6, shared=0)
    assert "`hedgecast fit`" in hc.audit(log.y, log.p, times=log.times).next_step
    assert "`hedgecast fit` should do as well" in logs.backtest(log).next_step


def test_groups_that_are_wrong_in_opposite_directions(rng):
    side = np.tile(["north", "south"], 1000)
    found = hc.audit(rng.random(2000) < np.where(side == "north", 0.25, 0.75), np.full(2000, 0.5), groups=side)
    said = " ".join([found.verdict, *found.details])
    assert found.verdict.startswith("Miscalibrated. Forecasts in the group")
    assert "'north' are 2" in said
    assert "'south' are 2" in said


def test_a_few_rows_that_are_very_wrong():
    assert hc.calibration_test([0] * 20 + [1] * 20, [0.2] * 20 + [0.7] * 20).p_value < 0.001


def test_rare_events_are_told_in_ratios():
    found = hc.audit(np.arange(200_000) < 200, np.full(200_000, 0.003))
    assert "3 times too high" in found.verdict
    assert found.ratio == pytest.approx(3)


def test_the_verdict_says_what_it_took_as_independent(rng):
    log = logs.repeated(rng, 50, 10)
    plain, clustered = hc.audit(log.y, log.p), hc.audit(log.y, log.p, clusters=log.cluster, times=log.times)
    assert all(words in plain.details[-1] for words in ("as independent", "clusters=", "times="))
    assert "50 clusters" in clustered.details[-1]
    for name in ("brier", "log_loss", "auc", "calibration_error", "smooth_calibration_error", "miscalibration"):
        assert getattr(plain, name) == getattr(clustered, name)


@pytest.mark.parametrize("events", [1, 4])
def test_too_few_clusters_are_called_so(events, rng):
    log = logs.repeated(rng, events, 500)
    assert hc.audit(log.y, log.p, clusters=log.cluster).verdict.startswith("Cannot tell. Too few clusters")
    assert "too few clusters" in hc.compare(log.y, logs.rivals(rng, log), clusters=log.cluster).verdict
    with pytest.warns(UserWarning, match="too few clusters"):
        hc.calibration_test(log.y, log.p, clusters=log.cluster)


def figures_by_unit(found):
    periods = [value for each in found.periods for value in (each.rows, each.forecast, each.low)]
    return [found.test.p_value, found.slope.low, found.drift.p_value, *found.curve.low, *periods]


def test_neither_the_order_of_rows_nor_the_names_of_clusters_matter(rng):
    log = logs.shocked(rng, 100, 20)
    order = np.argsort(log.y, kind="stable")
    names = np.char.add("day ", log.cluster.astype(str))
    found = hc.audit(log.y[order], log.p[order], clusters=names[order], times=log.times[order])
    expected = hc.audit(log.y, log.p, clusters=log.cluster, times=log.times)
    assert figures_by_unit(found) == pytest.approx(figures_by_unit(expected))


@pytest.mark.parametrize("days", [80, 1500])
def test_summaries_of_parts_that_split_every_cluster_add_up(days, rng):
    log = logs.shocked(rng, days, 12)

    def summary(rows):
        columns = {"clusters": log.cluster[rows], "times": log.times[rows], "groups": log.p[rows] > 0.5}
        return hc.Summary().update(log.y[rows], log.p[rows], **columns)

    whole = summary(slice(None)).audit()
    merged = sum(map(summary, np.array_split(rng.permutation(len(log.y)), 7))).audit()
    assert figures_by_unit(merged) == pytest.approx(figures_by_unit(whole))
    exact = hc.audit(log.y, log.p, clusters=log.cluster, times=log.times)
    assert whole.intercept.low == pytest.approx(exact.intercept.low, abs=0.02)


def test_a_period_needs_dates():
    with pytest.raises(hc.InputError, match="times="):
        hc.audit([0, 1], [0.2, 0.7], period="month")
    with pytest.raises(hc.InputError, match="plain numbers"):
        hc.audit([0, 1], [0.2, 0.7], times=[1, 2], period="month")
