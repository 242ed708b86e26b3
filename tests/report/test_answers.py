"""Plant one fault in a random log or ledger: the verdict and the first figure name it, and the rest agrees."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import hedgecast as hc
from hedgecast.decide import rent_or_buy, triage
from hedgecast.views import answer_of
from hedgecast.views.blocks import shortened_apart

YEAR = np.datetime64("2023-01-01")
COSTS = hc.Decision.from_costs({"wait": [0, 10], "act": [4, 4]})
CLASSES = ["home", "draw", "away", "void"]


class Planted(NamedTuple):
    """A log, the words that `name` its fault, the `way` in which it is off, and the `picture` that shows it."""

    y: np.ndarray
    p: np.ndarray
    context: dict
    name: str
    way: str
    picture: str


def planted(kind, rng):
    rows = int(rng.integers(30_000, 60_000))
    p = rng.uniform(0.3, 0.7, rows)
    times = np.sort(YEAR + rng.integers(365, size=rows))
    shops = np.array([f"shop {number}" for number in range(rng.choice([4, 12, 40]))])
    groups = rng.choice(shops, rows)
    context = {name: each for name, each in (("groups", groups), ("times", times)) if rng.random() < 0.6}
    gap = rng.choice([-1, 1]) * rng.uniform(0.18, 0.28)
    if kind == "class":
        truth = rng.dirichlet([4] * rng.integers(3, 5), rows)
        spoiled = rng.integers(truth.shape[1])
        p = truth * np.where(np.arange(truth.shape[1]) == spoiled, 0.5 if gap > 0 else 2, 1)
        p = pd.DataFrame(p / p.sum(axis=1, keepdims=True), columns=CLASSES[: truth.shape[1]])
        y = np.array(CLASSES)[(np.log(truth) + rng.gumbel(size=truth.shape)).argmax(axis=1)]
        return Planted(y, p, context, f"class '{CLASSES[spoiled]}'", "low" if gap > 0 else "high", "class")
    if kind == "group":
        context["groups"], name = groups, rng.choice(shops)
        is_off, name = groups == name, f"group '{name}'"
    elif kind == "period":
        context["times"], month = times, np.datetime64("2023-01") + rng.integers(12)
        is_off, name = times.astype("datetime64[M]") == month, f"in {month.item():%B %Y}"
    elif kind == "curve":
        is_off, name = np.abs(p - rng.choice([0.35, 0.5, 0.65])) < 0.04, "Forecasts of about"
    else:
        is_off, name, gap, kind = True, "over the whole log", gap / 2, "curve"
    return Planted(rng.random(rows) < p + gap * is_off, p, context, name, "low" if gap > 0 else "high", kind)


def assert_leads_with(result, name, way):
    answer = answer_of(result)
    first = " ".join(answer.figures[0])
    assert len(result.verdict.split()) <= 50
    assert name.lower() in result.verdict.lower()
    assert name.lower() in first.lower()
    assert f"too {way}" in result.verdict
    assert f"too {way}" in first or "lost" in first
    # No figure may reassure: not a bound, a tolerance, or a gap that is smaller than one.
    assert not [each for each in answer.figures if re.search(r"Up to|to matter|^[0-2](\.\d+)? points?", " ".join(each))]
    return answer


@pytest.mark.parametrize("kind", ["class", "group", "period", "curve", "whole"])
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 16))])
def test_an_audit_leads_with_the_planted_fault(kind, seed):
    rng = np.random.default_rng([seed, len(kind)])
    log = planted(kind, rng)
    decision = COSTS if seed % 2 and kind in ("group", "period") else None
    found = hc.audit(log.y, log.p, decision=decision, **log.context)
    answer = assert_leads_with(found, log.name, log.way)
    assert (found.conclusion, answer.tone, answer.picture) == ("miscalibrated", "alarm", log.picture)
    assert ("--groups" in found.next_step) == (kind == "group")
    assert ("lost" in answer.figures[0].value) == bool(decision)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_a_ledger_says_which_group_since_when_which_way_and_how_much_it_has_mended(seed, tmp_path):
    rng = np.random.default_rng(seed)
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(groups="shop", seed=seed))
    spoiled, began, gap = (
        rng.choice(list("abcd")),
        int(rng.integers(30, 50)),
        rng.choice([-1, 1]) * rng.uniform(0.2, 0.3),
    )
    for day in range(80):
        keys, p, shops = 400 * day + np.arange(400), rng.uniform(0.3, 0.7, 400), rng.choice(list("abcd"), 400)
        book.forecast_many(keys, p, groups=shops, at=YEAR + day)
        book.observe_many(keys, rng.random(400) < p + gap * (shops == spoiled) * (day >= began), at=YEAR + day)
    status = book.status()
    assert assert_leads_with(status, f"group '{spoiled}'", "low" if gap > 0 else "high").picture == "group"
    since = np.datetime64(re.search(r"about (2023-\d\d-\d\d)", status.verdict)[1])
    assert abs(int((since - YEAR).astype(int)) - began) <= 3
    assert 30 < int(re.search(r"mended (\d+)%", status.verdict)[1]) <= 100


def test_a_decision_ranks_the_faults_by_what_they_cost_it(rng):
    """Few forecasts lie just under the threshold and many just over, so only a fall in the true rate is costly."""
    p = np.where(rng.random(60_000) < 0.5, 0.45, 0.1)
    shops = rng.choice(list("abcd"), len(p))
    y = rng.random(len(p)) < np.maximum(p + 0.2 * (shops == "a") - 0.1 * (shops == "b") * (p > 0.4) * 2.2, 0)
    assert hc.audit(y, p, groups=shops).findings[0].labels == ("a",)
    first = hc.audit(y, p, groups=shops, decision=COSTS).findings[0]
    assert first.labels == ("b",)
    own = hc.audit(y[shops == "b"], p[shops == "b"], decision=COSTS).decision.avoidable
    assert first.cost == pytest.approx(own * np.mean(shops == "b"))


def test_a_periods_fault_costs_what_it_does_in_its_own_rows(rng):
    p, times = rng.beta(2, 4, 60_000), YEAR + rng.integers(365, size=60_000)
    is_off = times.astype("datetime64[M]") == np.datetime64("2023-05")
    y = rng.random(len(p)) < np.where(is_off, np.minimum(2.2 * p, 1), p)
    own = hc.audit(y[is_off], p[is_off], decision=COSTS).decision.avoidable * is_off.mean()
    assert hc.audit(y, p, times=times, decision=COSTS).findings[0].cost == pytest.approx(own, rel=0.15)


def test_overconfidence_is_not_called_a_shift_and_a_late_fault_in_one_group_is_traced(rng):
    p = rng.beta(1, 3, 40_000)
    assert "too extreme" in hc.audit(rng.random(len(p)) < expit(logit(p) / 2), p).verdict
    shops, days = rng.choice(list("abcd"), len(p)), rng.integers(365, size=len(p))
    y = rng.random(len(p)) < p + 0.25 * (shops == "c") * (days > 240)
    assert "group 'c'" in hc.audit(y, p, groups=shops, times=YEAR + days).verdict


@pytest.mark.parametrize(("spread", "conclusion"), [(0.3, "miscalibrated"), (1, "within tolerance")])
def test_a_ledger_of_quantiles_is_audited_and_priced(spread, conclusion, rng, tmp_path):
    decision = hc.Decision.for_quantity(under=9, over=1)
    book = hc.Ledger.create(tmp_path / "a.db", hc.QuantileRecalibrator(levels=[0.1, 0.5, 0.9], decision=decision))
    middle = rng.normal(10, 3, 8000)
    y = middle + spread * rng.normal(size=len(middle))
    issued = book.forecast_many(range(len(y)), middle[:, None] + [-1.2816, 0, 1.2816])
    book.observe_many(range(len(y)), y)
    status = book.status()
    assert status.conclusion == conclusion
    assert ("The issued" in status.verdict, "quantile is too" in status.verdict) == (True, spread < 1)
    assert status.losses.loss == pytest.approx(np.maximum(9 * (y - issued.action), issued.action - y).mean())
    assert "Does each level cover?" in status.to_html()


def test_outcomes_that_had_no_chance_are_counted_and_the_sound_classes_are_not_blamed(rng):
    p = rng.dirichlet([4, 4, 4], 30_000)
    y = (np.log(p) + rng.gumbel(size=p.shape)).argmax(axis=1)
    p[:7], y[:7] = [0.5, 0, 0.5], 1
    found = hc.audit(y, p)
    assert "The class '1' was given no chance at all, and happened in 7 rows." in found.verdict
    assert answer_of(found).figures[0].value == "7 rows"


def test_a_sound_ledger_that_hides_outcomes_leads_with_its_cost_and_blames_no_missing_outcome(rng, tmp_path):
    hiding = hc.Decision.from_costs({"allow": [0, 10], "block": [4, 4]}, hides="block")
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(decision=hiding, seed=0))
    for day in range(20):
        keys, p = 400 * day + np.arange(400), rng.uniform(0.1, 0.7, 400)
        seen = book.forecast_many(keys, p, at=YEAR + day).action == "allow"
        book.observe_many(keys[seen], (rng.random(400) < p)[seen], at=YEAR + day)
    status = book.status()
    assert re.match(r"Cannot tell. The actions have cost .* Exploring .* let through to check them", status.verdict)
    assert "Brier" not in str(answer_of(status).figures)


def test_a_rule_with_costs_by_row_can_be_applied_by_hand(run, rng):
    log = pd.DataFrame({"p": rng.random(200), "amount": rng.lognormal(2, 1, 200)})
    log.to_csv("log.csv", index=False)
    rules = {
        "--cost allow=0,amount --cost review=5,5": "'review' if probability × amount is over 5",
        "--cost allow=0,amount --cost review=0.4*amount,2": "is over (1 − probability) × 0.4 × amount",
        "--utility review=-1,amount --utility allow=0,0": "× -1 + probability × amount is over 0",
    }
    for table, words in rules.items():
        said = " ".join(run("decide", "log.csv", "--prob", "p", *table.split(), "--out", "out.csv").stdout.split())
        assert words in said
        action, rule = re.search(r"Choose '(\w+)' if (.*?), and otherwise", said).groups()
        sum_ = rule.replace("probability", "p").replace("×", "*").replace("−", "-").replace("is over", ">")
        assert (log.eval(sum_) == (pd.read_csv("out.csv").action == action)).all()


def test_where_the_two_objectives_disagree_both_are_given(rng):
    """The later needs are mostly tiny, so buying at once loses on each of those, and still cuts the bill."""
    later = np.where(rng.random(2000) < 0.3, 2, 50)
    found = rent_or_buy.backtest(np.r_[rng.uniform(40, 50, 2000), later], None, price=10)
    assert re.match(r"It depends.*cuts the total cost.*disagree", found.verdict)
    assert "--objective cost" in found.next_step


def test_a_limit_on_waiting_that_spoils_triage_is_named(rng):
    p = rng.random(4000)
    queue = {"issued_at": rng.exponential(1.9, 4000).cumsum(), "lengths": rng.lognormal(size=4000), "max_wait": 0.01}
    found = triage.backtest_queue(rng.random(4000) < p, p, hc.Triage(reveal=0.3, high=5), **queue)
    assert re.match(r"It does worse.*The cause is the limit on waiting", found.verdict)


def test_long_names_that_differ_in_the_middle_keep_the_part_that_differs():
    names = [f"{'north ' * 20}{town}{' by the river' * 10}" for town in ("Leeds 1", "Leeds 2", "York 1", "York 2")]
    short = shortened_apart(names, 50)
    assert all(name[120:127] in short[name] and len(short[name]) <= 50 for name in names)


SCALES = {
    "probability": lambda p: p,
    "percent": lambda p: 100 * p,
    "odds": lambda p: 1 / p,
    "logprob": np.log,
    "logit": logit,
    "score": lambda p: 7 * p - 40,
}


@pytest.mark.parametrize(
    "scale", [each if each == "score" else pytest.param(each, marks=pytest.mark.slow) for each in SCALES]
)
def test_every_printed_command_runs_under_every_scale_and_does_what_was_promised(scale, run, rng):
    p = rng.uniform(0.05, 0.95, 10_000)
    pd.DataFrame({"p": SCALES[scale](p), "y": 1 * (rng.random(len(p)) < p**2)}).to_csv("log.csv", index=False)
    given = f"log.csv --prob p --outcome y --scale {scale}"
    waiting = [f"decide {given} --cost a=0,4 --cost b=1,1"] * (scale != "score") + [
        f"fit {given} --out m.json --html m.html"
    ]
    printed = {}
    while waiting:
        words = shlex.split(waiting.pop())
        if words[0] not in printed:
            printed[words[0]] = run(*words).stdout
            waiting += re.findall(r"^  hedgecast (.*)", printed[words[0]], re.MULTILINE)
        assert "=`" not in printed[words[0]]  # No Python argument is named.
    assert pd.read_csv("log-calibrated.csv")["calibrated"].to_numpy() == pytest.approx(p**2, abs=0.08)
    if scale != "score":
        assert printed["backtest"].startswith("It helps")
        assert hc.Ledger(Path("log.db")).forecast("a", float(SCALES[scale](0.3))).p == pytest.approx(0.3)
