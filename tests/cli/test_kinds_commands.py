"""Groups, features and a capacity, through the commands of each kind of forecast."""

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from tests.online.test_grouped_kinds import log as made_up

CONTEXT = ["--groups", "shop", "--feature", "x"]
TIMES = ["--issued-at", "day", "--known-at", "day"]


def saved(kind, names, n=240):
    p, y, inputs = made_up(kind, n, effect=3)
    log = pd.DataFrame(p, columns=names).assign(y=y, shop=inputs["groups"].astype(str), x=inputs["features"]["x"])
    log = log.assign(day=np.datetime64("2024-01-01") + np.arange(n) // 80, key=np.arange(n))
    log.to_csv("log.csv", index=False)
    return log


def daily(run, log, *options):
    """What a ledger issues, if each day's outcomes come that evening."""
    issued = []
    for _, day in log.groupby("day"):
        day.to_csv("day.csv", index=False)
        run("ledger", "forecast", "book.db", "day.csv", "--key", "key", *options, *TIMES[:2], "--out", "out.csv")
        issued.append(pd.read_csv("out.csv"))
        run("ledger", "observe", "book.db", "day.csv", "--key", "key", "--outcome", "y", *TIMES[2:])
    return pd.concat(issued)


@pytest.mark.parametrize("kind", ["classes", "quantiles"])
def test_groups_and_features_reach_a_backtest_and_a_ledger(run, kind):
    if kind == "classes":
        names = ["a", "b", "c"]
        scores, init = ["--prob", "a", "--prob", "b", "--prob", "c"], ["--n-classes", 3]
    else:
        names = ["q0.1", "q0.5", "q0.9"]
        scores, init = ["--quantiles", "q"], ["--level", 0.1, "--level", 0.5, "--level", 0.9]
    log = saved(kind, names)
    found = run.json("backtest", "log.csv", *scores, "--outcome", "y", *TIMES, *CONTEXT, "--out", "all.csv")
    assert len(found["forecaster"]["groups"]) == 5
    assert "x" in [each["name"] for each in found["forecaster"]["inputs"]]

    run("ledger", "init", "book.db", *init, *CONTEXT)
    new = [f"forecast_{name}" for name in names]
    assert daily(run, log, *scores)[new].to_numpy() == pytest.approx(pd.read_csv("all.csv")[new].to_numpy())
    own = hc.Ledger("book.db").status().forecaster
    assert sum(group.resolved for group in own.groups) == len(log)


def test_a_capacity_holds_for_each_day_in_a_backtest_and_a_ledger(run):
    log = saved("classes", ["a", "b", "c"])
    scores = ["--prob", "a", "--prob", "b", "--prob", "c"]
    limit = ["--cost", "allow=0,0,10", "--cost", "review=1,1,1", "--capacity", "review=7", "--per", "day"]
    run("backtest", "log.csv", *scores, "--outcome", "y", *TIMES, *limit, "--out", "all.csv")
    run("ledger", "init", "book.db", *limit)
    for issued in (pd.read_csv("all.csv"), daily(run, log, *scores)):
        assert (issued.action == "review").groupby(issued.day).sum().tolist() == [7, 7, 7]
    assert run.json("ledger", "status", "book.db")["forecaster"]["capacity"][0]["used"] == 7
