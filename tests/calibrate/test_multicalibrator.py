"""Calibration within slices, and the audit's search for the worst one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from tests import logs


def sliced(rng, rows, bias):
    """The scores are too low, by `bias` in log odds, for the old in the north."""
    frame = pd.DataFrame({"shop": rng.choice(["north", "south", "east"], rows), "age": rng.uniform(18, 90, rows)})
    p = rng.beta(2, 2, rows)
    truth = expit(logit(p) + bias * ((frame.shop == "north") & (frame.age > 60)).to_numpy())
    return p, rng.random(rows) < truth, frame.assign(noise=rng.normal(size=rows)), truth


def test_a_wrong_slice_is_mended_and_the_file_gives_the_same(rng, tmp_path):
    p, y, frame, _ = sliced(rng, 20_000, 1.5)
    hc.save(hc.Multicalibrator(seed=0).fit(p, y, features=frame), tmp_path / "m.json")
    p, y, frame, truth = sliced(rng, 20_000, 1.5)
    frame.loc[:9, "shop"] = "never seen"
    found = hc.load(tmp_path / "m.json").predict(p, features=frame[["noise", "age", "shop"]])
    assert hc.log_loss(y, found) - hc.log_loss(y, truth) < (hc.log_loss(y, p) - hc.log_loss(y, truth)) / 3


def test_with_nothing_to_find_it_is_platt_scaling(rng):
    p, y, frame, _ = sliced(rng, 5000, 0)
    found = hc.Multicalibrator(seed=0).fit(p, y, features=frame)
    assert found.n_trees_ == 0
    np.testing.assert_allclose(found.predict(p, features=frame), hc.Platt().fit(p, y).predict(p))


@pytest.mark.slow
def test_repeated_events_are_not_learned_by_heart(rng):
    log = logs.repeated(rng, 200, 60)
    features = {"trait": rng.normal(size=200)[log.cluster]}
    rows = rng.permutation(len(log.y))
    shuffled = {"trait": features["trait"][rows]}
    assert hc.Multicalibrator(seed=0).fit(log.p[rows], log.y[rows], features=shuffled).n_trees_ > 0
    assert hc.Multicalibrator(seed=0).fit(log.p, log.y, features=features).n_trees_ == 0
    assert hc.Multicalibrator(seed=0).fit(log.p, log.y, features=features, clusters=log.cluster).n_trees_ == 0


def test_the_audit_finds_the_slice_and_names_it(rng):
    for _ in range(10):
        p, y, frame, _ = sliced(rng, 8000, 1.0)
        found = hc.audit(y, p, features=frame)
        assert found.worst_slice.p_value < 0.05
        assert {"shop", "age"} & {condition.feature for condition in found.worst_slice.conditions}
    assert "north" in found.verdict


@pytest.mark.parametrize("repeats", [False, True])
def test_the_search_keeps_its_level(rng, repeats):
    alarms = 0
    for _ in range(60):
        log = logs.repeated(rng, *(100, 20) if repeats else (2000, 1))
        features = {name: rng.normal(size=2000)[log.cluster] for name in "abc"}
        found = hc.audit(log.y, log.p, features=features, clusters=log.cluster if repeats else None).worst_slice
        alarms += found is not None and found.p_value < 0.05
    assert alarms <= 5


def test_fit_apply_and_audit_on_the_command_line(run, rng):
    p, y, frame, _ = sliced(rng, 8000, 1.5)
    frame.assign(p=p, y=y).to_csv("log.csv", index=False)
    columns = ["--prob", "p", "--outcome", "y", "--feature", "shop", "--feature", "age"]
    assert "north" in run("audit", "log.csv", *columns).stdout
    assert run.json("fit", "log.csv", *columns, "--out", "m.json")["trees"] > 0
    run("apply", "m.json", "log.csv", "--prob", "p", "--out", "out.csv")
    np.testing.assert_allclose(pd.read_csv("out.csv").calibrated, hc.load("m.json").predict(p, features=frame))
