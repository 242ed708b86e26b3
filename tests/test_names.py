"""Every released name stays where it was, and Python and the command line take each other's words."""

import pkgutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.decide import triage

RELEASED = (Path(__file__).parent / "formats" / "names-2bb499d.txt").read_text().split()
Y, P, SHOP = np.arange(200) % 3 == 0, np.linspace(0.1, 0.9, 200), np.arange(200) % 2


@pytest.mark.parametrize("name", [name for name in RELEASED if ".spark." not in name])
def test_a_released_name_can_be_imported_from_its_module(name):
    module, _, own = name.rpartition(".")
    assert hasattr(pkgutil.resolve_name(f"{module}:"), own)


def in_a_ledger(**groups):
    book = hc.Ledger.create(f"{len(list(Path().iterdir()))}.db", hc.Recalibrator(by="shop", seed=0))
    book.forecast_many(range(200), P, **groups)
    book.resolve_many(range(199), Y[:199])
    book.resolve(199, 1)
    return book.forecast("last", 0.5, **dict.fromkeys(groups, 1))


def step_by_step(**groups):
    forecaster = hc.Recalibrator(by="shop", seed=0).fit(P, Y, **groups)
    forecaster.replay(P, Y, **groups)
    forecaster.resolve(forecaster.forecast(0.5, **dict.fromkeys(groups, 1)).id, 1)
    return forecaster.distribution(0.5, **dict.fromkeys(groups, 1)), forecaster.status()


@pytest.mark.parametrize(
    "call",
    [
        lambda **groups: hc.audit(Y, P, **groups),
        lambda **groups: hc.compare(Y, {"a": P, "b": P / 2}, **groups),
        lambda **groups: hc.Summary().update(Y, P, **groups).audit(),
        lambda **groups: hc.Monitor().update_batch(Y, P, **groups).e_value,
        lambda **groups: hc.replay(hc.Recalibrator(groups="shop", seed=0), P, Y, delay=1, **groups),
        lambda **groups: triage.backtest(Y, P, hc.Triage(reveal=0.3, high=5), **groups),
        step_by_step,
        in_a_ledger,
    ],
)
def test_by_is_another_word_for_groups(call, run):
    assert repr(call(by=SHOP)) == repr(call(groups=SHOP))
    with pytest.raises(hc.InputError, match="two words"):
        call(by=SHOP, groups=SHOP)


def test_the_commands_take_both_words(run):
    pd.DataFrame({"y": Y, "p": P, "shop": SHOP, "key": range(200)}).to_csv("log.csv", index=False)
    log = ["log.csv", "--prob", "p", "--outcome", "y"]
    assert run.json("audit", *log, "--groups", "shop") == run.json("audit", *log, "--by", "shop")
    log.append("--delay=0")
    assert run.json("backtest", *log, "--groups", "shop") == run.json("replay", *log, "--by", "shop")
    run("ledger", "init", "book.db")
    run("ledger", "forecast", "book.db", "log.csv", "--key", "key", "--prob", "p", "--out", "out.csv")
    told = [
        run.json("ledger", word, "book.db", "log.csv", "--key", "key", "--outcome", "y")
        for word in ("resolve", "observe")
    ]
    assert (told[0]["new"], told[1]["repeated"]) == (200, 200)
