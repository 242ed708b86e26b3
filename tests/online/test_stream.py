"""The stream's own rules, and what a forecaster refuses or survives."""

import math
from datetime import date

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.stream.settling import UNKNOWN, Settling

JUST_AFTER = math.nextafter(15, math.inf)


@pytest.mark.parametrize(
    ("options", "times", "outcomes"),
    [
        ((None, None, "drop"), [12, 15, 16, math.inf], [1, 1, 1, UNKNOWN]),
        ((None, 5, "drop"), [12, 15, JUST_AFTER, JUST_AFTER], [1, 1, UNKNOWN, UNKNOWN]),
        ((5, None, 0), [JUST_AFTER] * 4, [1, 1, 0, 0]),
        ((None, 5, 0), [JUST_AFTER] * 4, [1, 1, 0, 0]),
    ],
)
def test_when_a_forecast_closes(options, times, outcomes):
    found = Settling.of(*options).closing(
        np.full(4, 10.0), np.array([12, 15, 16, np.inf]), np.array([1, 1, 1, UNKNOWN]), np.full(4, np.nan)
    )
    assert (found.time.tolist(), found.outcome.tolist()) == (times, outcomes)


def test_the_guard_answers_to_each_group():
    f = hc.Recalibrator(groups="side", cells=2, seed=0)
    f.forecast(0.3, groups="left")
    cell = np.searchsorted(f.edges, 0.3) - 1
    f.algorithm.state.cells[1, cell] = 50, 1, 100  # In this cell the group has had far more yeses than forecast.
    assert f.distribution(0.3, groups="left")[0].min() > 0.499
    assert f.distribution(0.3, groups="right")[0] == pytest.approx([0.3])


def test_a_changed_setting_never_gives_a_file_that_cannot_be_loaded(tmp_path):
    f = hc.Recalibrator()
    with pytest.raises(hc.InputError, match="fixed once"):
        f.cells = 5
    f.decision = hc.Decision.from_costs([[0, 6], [1, 1]])
    with pytest.raises(hc.InputError, match="not saved"):
        hc.save(f, tmp_path / "f.json")
    with pytest.raises(hc.InputError, match="not saved"):
        hc.Ledger.create(tmp_path / "f.db", f)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "label", [pd.NA, pd.NaT, np.datetime64("2024-01-02"), date(2024, 1, 2), pd.Timestamp(2024, 1, 2), np.True_]
)
def test_a_row_and_a_batch_take_the_same_labels(label):
    f = hc.Recalibrator(groups="g")
    f.replay([0.5], ["fraud"], groups=pd.Series([label]), pos_label="fraud")
    f.observe(f.forecast(0.5, groups=label).id, "fraud", pos_label="fraud")
    assert [group.resolved for group in f.status().groups] == [2]


def test_an_unregistered_class_is_not_saved_as_its_parent(tmp_path):
    class Mine(hc.Recalibrator):
        pass

    with pytest.raises(hc.InputError, match="register"):
        hc.save(Mine(), tmp_path / "f.json")
