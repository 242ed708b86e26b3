import numpy as np
import pandas as pd
import pytest

import hedgecast as hc

DECISION = hc.Decision.from_costs([[0, 4], [1, 1]])


@pytest.fixture
def contest(rng):
    truth = rng.random(4000)
    blunt = np.where(truth > 0.5, 0.75, 0.25)
    return rng.random(4000) < truth, pd.DataFrame({"sharp": truth**4, "blunt": blunt})


def test_a_sharp_model_loses_as_given_and_wins_once_calibrated(contest):
    y, models = contest
    blunt, sharp = hc.compare(y, models).models
    assert (blunt.name, blunt.cost) == ("blunt", None)
    assert sharp.sharpness > blunt.sharpness
    assert sharp.brier_gap.value == pytest.approx(hc.brier_score(y, models.sharp) - hc.brier_score(y, models.blunt))
    found = hc.compare(y, models, decision=DECISION, seed=0)
    sharp, blunt = found.models
    assert sharp.cost == pytest.approx(DECISION.review(y, models.sharp).cost)
    assert blunt.cost_gap.high < 0 < blunt.calibrated_cost_gap.low
    assert sharp.calibration_gain.low > 0
    assert found.verdict.endswith("'sharp' has the lowest cost after calibration, by more than noise.")


def test_with_times_calibration_never_sees_the_future(contest):
    y, models = contest
    with pytest.warns(UserWarning, match="left uncalibrated"):
        (same_day,) = hc.compare(y, models[["sharp"]], decision=DECISION, times=np.zeros(4000), seed=0).models
    (spread,) = hc.compare(y, models[["sharp"]], decision=DECISION, times=np.arange(4000), seed=0).models
    assert same_day.calibrated_cost == same_day.cost > spread.calibrated_cost


def test_a_bad_model_is_named():
    with pytest.raises(hc.InputError, match="model 'b'"):
        hc.compare([0, 1], {"a": [0.1, 0.2], "b": [0.1, 2]})


def test_the_first_block_of_time_is_in_no_cost(contest):
    y, models = contest
    found = hc.compare(y, models.assign(sharp=models.sharp / 50), decision=DECISION, times=np.arange(4000), seed=0)
    assert found.models[0].name == "sharp"
    assert found.cost_rows == 3200
    assert found.models[1].cost == pytest.approx(DECISION.review(y[800:], models.blunt[800:]).cost)


def test_a_model_gains_nothing_by_skipping_the_hard_rows(rng):
    p = rng.random(4000)
    y = rng.random(4000) < p
    easy = np.abs(p - 0.5) > 0.3
    picky = np.where(easy, 0.2 + 0.6 * p, np.nan)
    first, second = hc.compare(y, {"picky": picky, "honest": p}).models
    assert (first.name, second.rows) == ("honest", easy.sum())
    assert second.brier < first.brier
    gap = hc.brier_score(y[easy], picky[easy]) - hc.brier_score(y[easy], p[easy])
    assert second.brier_gap.value == pytest.approx(gap)


def test_a_group_in_which_the_loser_wins_is_named(rng):
    p = rng.random(4000)
    abroad = np.arange(4000) < 800
    models = {"local": np.where(abroad, 0.5, p), "foreign": np.where(abroad, p, 0.5)}
    found = hc.compare(rng.random(4000) < p, models, groups=np.where(abroad, "abroad", "home"))
    assert found.models[0].name == "local"
    assert "'foreign' is better in 'abroad'" in found.verdict


def test_models_of_several_classes(rng):
    p = rng.dirichlet(np.ones(3), 1000)
    y = (rng.random((1000, 1)) > p.cumsum(axis=1)).sum(axis=1)
    first, second = hc.compare(y, {"flat": np.full((1000, 3), 1 / 3), "true": p}).models
    assert (first.name, first.brier) == ("true", pytest.approx(hc.brier_score(y, p)))
    assert second.brier_gap.low > 0
