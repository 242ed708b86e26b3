"""Files that other libraries write, and processes that fork."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hedgecast as hc

ROWS = [{"p": 0.2, "y": 0, "town": "Malmö"}, {"p": 0.7, "y": 1, "town": "Nîmes"}, {"p": 0.6, "y": 0, "town": None}] * 9
COLUMNS = ("--prob", "p", "--outcome", "y", "--groups", "town")
FORKING = """
import multiprocessing, numpy as np, hedgecast as hc
rng = np.random.default_rng(0)
p, features = rng.random(3000), {"x": rng.random(3000)}
hc.save(hc.Multicalibrator(seed=0).fit(p, features["x"] > 0.5, features=features), "m.json")
model = hc.load("m.json")
model.predict(p, features=features)
hc.to_sql(model)
child = multiprocessing.get_context("fork").Process(target=model.predict, args=[p], kwargs={"features": features})
child.start()
child.join(20)
child.kill()
assert model.n_trees_ and child.exitcode == 0
"""


def groups_in(run, *arguments):
    return run.json("audit", *arguments, *COLUMNS)["groups"]


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["Malmö", "Nîmes"]), pl.String])
def test_feather_from_polars(run, kind):
    pl.DataFrame(ROWS).write_csv("a.csv")
    pl.DataFrame(ROWS).cast({"town": kind}).write_ipc("a.feather")
    assert groups_in(run, "a.feather") == groups_in(run, "a.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_json_lines_in_another_encoding(run, encoding):
    pl.DataFrame(ROWS).write_csv("a.csv")
    Path("a.jsonl").write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS), encoding)
    assert groups_in(run, "a.jsonl", "--encoding", encoding) == groups_in(run, "a.csv")


def test_a_feature_that_lightgbm_cannot_tell_from_zero(rng):
    features = {"tiny": rng.random(2000) * 1e-40}
    rule = hc.RentOrBuy(price=3, seed=0).fit(None, rng.exponential(3, 2000), features=features)
    assert len(set(rule.buy_time(features=features))) == 1
    calibrator = hc.Multicalibrator(seed=0).fit(np.full(2000, 0.5), rng.random(2000) < 0.5, features=features)
    assert calibrator.n_trees_ == 0


@pytest.mark.slow
def test_a_model_with_trees_works_after_a_fork(tmp_path):
    subprocess.run([sys.executable, "-c", FORKING], cwd=tmp_path, env=os.environ | {"OMP_NUM_THREADS": "4"}, check=True)
