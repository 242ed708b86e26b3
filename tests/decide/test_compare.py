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
    assert found.verdict.startswith("'sharp' has the lowest cost after calibration, by more than noise.")


def test_with_times_calibration_never_sees_the_future(contest):
    y, models = contest
    with pytest.warns(UserWarning, match="left uncalibrated"):
        (same_day,) = hc.compare(y, models[["sharp"]], decision=DECISION, times=np.zeros(4000), seed=0).models
    (spread,) = hc.compare(y, models[["sharp"]], decision=DECISION, times=np.arange(4000), seed=0).models
    assert same_day.calibrated_cost == same_day.cost > spread.calibrated_cost


def test_a_bad_model_is_named():
    with pytest.raises(hc.InputError, match="model 'b'"):
        hc.compare([0, 1], {"a": [0.1, 0.2], "b": [0.1, 2]})
