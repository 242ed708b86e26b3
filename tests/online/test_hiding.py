"""Recalibrators whose actions hide outcomes: the exploring rule, the weighted claims, and what they come to."""

import copy
import math
from datetime import timedelta

import numpy as np
import pytest

import hedgecast as hc
from hedgecast import saving
from hedgecast.online.kernels import claims, exploring, guard, multiclass_guard
from tests.hiding import BLOCKING, BY_AMOUNT, hiding, payments, replayed
from tests.opponents import Ambusher, Fraudster, duel

THREE = {"allow": [0, 5, "amount"], "review": [3, 4, "0.8*amount"], "block": [20, 15, 0]}
KINDS = {
    "fixed costs": lambda **options: hc.Recalibrator(decision=hiding(), **options),
    "costs by row": lambda **options: hc.Recalibrator(decision=hiding(BY_AMOUNT), groups="side", **options),
    "features": lambda **options: hc.Recalibrator(decision=hiding(BY_AMOUNT), features="x", **options),
    "three classes": lambda **options: hc.MulticlassRecalibrator(decision=hiding(THREE), **options),
    "two classes as a vector": lambda **options: hc.MulticlassRecalibrator(decision=hiding(), **options),
}


def rows_for(f, count=600):
    rng = np.random.default_rng(1)
    p = rng.random(count) if f.algorithm.n_classes == 2 else rng.dirichlet([1, 1, 1], count)
    inputs = {"data": {"amount": rng.lognormal(4, 1, count)}} if f.decision.columns else {}
    if getattr(f, "groups", None):
        inputs["groups"] = {"side": rng.integers(3, size=count)}
    if getattr(f, "features", None):
        inputs["features"] = {"x": rng.integers(3, size=count)}
    return p, rng.integers(f.algorithm.n_classes, size=count), inputs


def part(inputs, rows):
    return {name: {column: values[rows] for column, values in each.items()} for name, each in inputs.items()}


def test_a_decision_keeps_what_it_hides():
    decision = hc.Decision.from_costs(THREE, hides=["block", "review"])
    assert saving.loads(saving.dumps(decision), "it").hides == decision.hides == ("review", "block")
    assert "hides=['review', 'block']" in repr(decision)
    assert hc.Decision([[0, -4], [-1, -1]], hides=1).hides == (1,)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hc.Decision.from_costs(BLOCKING, hides="blok"), "'blok' is not one"),
        (lambda: hc.Decision([[0, -4], [-1, -1]], hides=True), "True is not one"),
        (lambda: hc.Decision.from_costs(BLOCKING, hides=list(BLOCKING)), "every action hides"),
        (lambda: hc.Recalibrator(explore=0.02), "name it with hides="),
        (lambda: hc.MulticlassRecalibrator(decision=hc.Decision(BLOCKING), explore_up_to=3), "name it with hides="),
        (lambda: hc.Recalibrator(decision=hiding(), explore=2), "0.02 is for 2%"),
        (lambda: hc.Recalibrator(decision=hiding(), explore_up_to=-1), "0 or more"),
        (lambda: hc.Recalibrator(decision=hiding(BY_AMOUNT)).replay([0.5], [1]), "must give 'amount'"),
        (lambda: setattr(hc.Calibeater(), "decision", hiding()), "make a new Recalibrator"),
        (lambda: setattr(hc.Recalibrator(decision=hiding()), "decision", hc.Decision.from_costs(BLOCKING)), "later"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(hc.InputError, match=message):
        make()


@pytest.mark.slow
@pytest.mark.parametrize("waiting", [{}, {"expire_after": 4}, {"settle_after": 9, "on_expiry": 0}], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_single_steps_a_replay_and_saved_pieces_agree_to_the_bit(kind, waiting):
    stepped, whole, pieces = (KINDS[kind](explore=0.2, seed=3, **waiting) for _ in range(3))
    p, y, inputs = rows_for(whole)
    found = whole.replay(p, y, delay=3, **inputs)
    assert 0 < found.explored.sum() < (found.action == "block").sum()

    for row in range(len(p)):
        issued = stepped.forecast(p[row], **part(inputs, row))
        assert np.array_equal(issued.p, found[row])
        assert (issued.action, issued.propensity, issued.explored) == (
            found.action[row],
            found.propensity[row],
            found.explored[row],
        )
        if row >= 3:
            stepped.observe(row - 3, y[row - 3])
    for rows in np.split(np.arange(len(p)), 4):
        assert np.array_equal(
            pieces.replay(p[rows], y[rows], delay=3, **part(inputs, rows)).propensity, found.propensity[rows]
        )
        pieces = saving.loads(saving.dumps(pieces), "it")
    assert stepped.status().to_dict() == pieces.status().to_dict() == whole.status().to_dict()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_hidden_outcome_changes_nothing_whatever_it_is(kind):
    options = {"explore": 0.2, "seed": 3, "settle_after": 9, "on_expiry": 0}
    first, second = KINDS[kind](**options), KINDS[kind](**options)
    p, y, inputs = rows_for(first)
    found = first.replay(p, y, delay=3, **inputs)
    hidden = found.action == "block"
    again = second.replay(p, np.where(hidden, y == 0, y), delay=3, resolved=~hidden | (y > 0), **inputs)
    assert np.array_equal(again, found)
    status = second.status()
    assert (status.hidden, status.expired) == (hidden.sum(), 0)
    assert status.issued == status.resolved + status.open + status.hidden


def test_an_outcome_for_a_hidden_row_is_no_mistake_but_a_second_one_for_another_row_is():
    f = hc.Recalibrator(decision=hiding(), explore=0)
    f.replay([0.1] * 63 + [0.9], [0] * 64)
    f.forecast(0.9)
    f = saving.loads(saving.dumps(f), "it")
    f.observe(63, 0)
    f.observe(64, 0)
    assert f.status().resolved == 63
    with pytest.raises(hc.InputError, match="has its outcome already"):
        f.observe(62, 0)


def chances_of(scores, amounts, **options):
    """With no outcome ever reported, the forecasts stay the scores."""
    f = hc.Recalibrator(decision=hiding({"allow": [0, "amount"], "block": [5, 5]}), seed=0, **options)
    return f, f.replay(
        scores, np.zeros(len(scores), int), resolved=np.zeros(len(scores), bool), data={"amount": amounts}
    )


def test_it_explores_as_often_as_it_says_and_least_where_that_is_dearest(rng):
    amounts = rng.lognormal(4, 1, 100_000)
    _, found = chances_of(np.full(len(amounts), 0.5), amounts)
    due = amounts >= 10
    assert (found.propensity[~due] == 1).all()
    assert not found.explored[~due].any()
    assert (found.action == "allow").tolist() == (found.explored | ~due).tolist()
    assert found.propensity[due].mean() == pytest.approx(0.02, rel=0.05)
    assert (found.explored / found.propensity)[due].mean() == pytest.approx(1, abs=0.08)
    cheap, dear = (found.propensity[due & rows].mean() for rows in (amounts < 20, amounts > 500))
    assert cheap > 5 * dear >= 5 * 0.004


def test_the_draw_that_explores_is_not_the_one_that_hedges():
    f = hc.Recalibrator(decision=hiding(), seed=0)
    assert abs(np.corrcoef(f.stream.draws.many(0, 5000), f.stream.draws.for_exploring.many(0, 5000))[0, 1]) < 0.05


def test_it_explores_with_the_cheapest_action_that_shows_the_outcome():
    # No threshold ever picks "watch", since blocking is cheaper wherever it beats allowing.
    decision = hiding({"allow": [0, 70], "watch": [25, 50], "block": [30, 0]})
    found = hc.Recalibrator(decision=decision, explore=1).replay([0.1, 0.4, 0.9], [0] * 3, delay=9)
    assert found.action.tolist() == ["allow", "allow", "watch"]
    assert (found.explored.tolist(), found.propensity.tolist()) == ([False, True, True], [1, 1, 1])


def test_it_never_explores_above_the_limit_and_says_what_it_cannot_know():
    amounts = np.tile([105.0, 106.0], 2000)
    f, found = chances_of(np.full(4000, 0.5), amounts, explore_up_to=100)
    assert (found.propensity > 0).tolist() == [True, False] * 2000
    assert not found.explored[1::2].any()
    status = f.status()
    assert (status.regret, status.regret_bound) == (None, None)
    assert "2,000 rows that could not be explored, as over 100 was at stake" in status.promise


@pytest.mark.parametrize("costs", [BLOCKING, {"allow": [70, 0], "block": [0, 30]}], ids=["yes is bad", "no is bad"])
@pytest.mark.parametrize("kind", [hc.Recalibrator, hc.MulticlassRecalibrator])
def test_its_chance_follows_the_cusum_of_the_explored_rows(kind, costs, rng):
    f = kind(decision=hiding(costs), explore=0.1, seed=0)
    bad = int(costs["allow"][1] > 0)
    cusums, prices, eases, highest = np.zeros(3), [], [], 0.0
    for _ in range(300):
        issued = f.forecast(0.8 if bad else 0.2)
        risk = abs(1 - bad - np.ravel(issued.p)[-1])
        is_bad = rng.random() < 0.35
        f.observe(issued.id, bad if is_bad else 1 - bad)
        if issued.propensity == 1:
            continue
        prices.append(100 * risk - 30)
        eases.append(1 / (0.5 + prices[-1] / np.mean(prices)))
        boost = math.exp(max(cusums.max() - 2, 0))
        assert issued.propensity == pytest.approx(min(0.1 * max(eases[-1] / np.mean(eases), 0.2) * boost, 0.5))
        highest = max(highest, boost)
        if issued.explored:
            safer = 1 / (1 + (1 - risk) / risk * np.exp([0.7, 1.5, 3]))
            cusums = np.clip(cusums + np.log(safer / risk if is_bad else (1 - safer) / (1 - risk)), 0, 10)
    assert highest > 2


def sums_of(f):
    state = f.algorithm.state
    biases = state.cells[:, :, guard.BIAS] if hasattr(state, "cells") else state.regions[:, :, multiclass_guard.BIAS]
    return np.concatenate((biases.ravel(), state.claims[:, claims.TOTAL] + state.claims[:, claims.OUTSIZED]))


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_over_the_exploring_draw_each_claim_steps_as_if_the_outcome_were_seen(kind):
    f = KINDS[kind](explore=0.2, seed=0)
    p, y, inputs = rows_for(f, 330)
    f.replay(p[:300], y[:300], **part(inputs, slice(300)))
    checked = 0
    for row in range(300, 330):
        sums = {}
        for way, draw in (("explored", 0.0), ("hidden", 1.0), ("seen", 1.0)):
            twin = copy.deepcopy(f)
            twin.stream.draws.for_exploring.ahead = [draw]
            if way == "seen":
                twin.algorithm.state.choices[:, exploring.HIDES] = 0
            issued = twin.forecast(p[row], **part(inputs, row))
            twin.observe(issued.id, y[row])
            twin.stream.catch_up(twin.stream.present)
            assert not twin.algorithm.state.open_claims.any()
            assert not twin.algorithm.state.open_cells.any()
            sums[way] = sums_of(twin), issued.propensity
        chance = sums["explored"][1]
        assert chance * sums["explored"][0] + (1 - chance) * sums["hidden"][0] == pytest.approx(sums["seen"][0])
        checked += chance < 1
    assert checked > 5


def test_the_bounds_allow_for_the_weights():
    """With no delay and no pressure, the growth is the sum of the squared reaches, and each term can be worked out."""
    log = payments(0, days=40)
    f = hc.Recalibrator(decision=hiding(), explore=0.3, seed=0)
    found = f.replay(log.score, log.fraud)
    p, rows, cells = found.p, len(found), len(f.edges) - 1
    weight = (found.action == "allow") / found.propensity
    stretch = weight + abs(weight - 1)
    stream = f.stream.twin(f.stream.present)
    stream.catch_up(stream.present)
    assessed, tallies = stream.algorithm.assess(stream.counts), stream.algorithm.state.tallies
    least = ((weight * np.maximum(p, 1 - p)) ** 2 + stretch**2 / 8).sum()
    assert least <= tallies[claims.OVERLAP] <= 1.02 * least
    growth = tallies[claims.OVERLAP] + 2 * tallies[claims.SHORTFALL]

    errors = weight * (log.fraud - p)
    biases = np.bincount(np.searchsorted(f.edges, p, side="right"), errors)
    assert assessed.error == pytest.approx(np.abs(biases).sum() / rows)
    variance = max(((weight**2 - 1) * p * (1 - p)).sum() / (rows / 4) + 1, 1)
    blur = math.sqrt((1 / found.propensity - 1).sum())
    bound = 3 * math.sqrt(variance * cells * (rows / 4 + cells)) + math.sqrt(cells) * (math.sqrt(growth) + blur)
    assert assessed.bound == pytest.approx(bound / rows)

    gains = 30 - 100 * (p + errors)  # Of allowing over blocking.
    by_action = gains[p >= 0.3], -gains[p < 0.3]
    lost = (100 * log.fraud - 30)[found.explored]
    assert assessed.regret == pytest.approx(max(sum(max(each.sum(), 0) for each in by_action) + lost.sum(), 0) / rows)
    bound = 1.5 * sum(map(np.linalg.norm, by_action)) + 70 * math.sqrt(16 * growth) + math.sqrt(2) * 100 * blur
    assert assessed.regret_bound == pytest.approx((bound + (lost + abs(lost)).sum()) / rows)


@pytest.mark.parametrize("kind", [hc.Recalibrator, hc.MulticlassRecalibrator])
def test_a_step_that_cannot_be_seen_is_counted_against_the_bounds(kind):
    f = kind(decision=hiding(), explore=0, seed=0)
    f.algorithm.state.claims[claims.AGAINST_SCORE, claims.TOTAL] = 50
    f.algorithm.state.claims[claims.SWAPS :, claims.TOTAL] = 0, 0, 4, 0
    twin = copy.deepcopy(f)
    twin.algorithm.state.choices[:, exploring.HIDES] = 0
    f.algorithm.state.claims[claims.SWAPS + 1, claims.TOTAL] = twin.algorithm.state.claims[
        claims.SWAPS + 1, claims.TOTAL
    ] = 4
    assert f.forecast(0.9).propensity == 0
    twin.forecast(0.9)
    assert f.algorithm.state.tallies[claims.SHORTFALL] > twin.algorithm.state.tallies[claims.SHORTFALL] + 0.01


def test_it_escapes_the_trap_that_holds_one_which_never_explores():
    costs = {}
    for name, trap_from, explore in (("trap", 30, None), ("no trap", None, None), ("held", 30, 0)):
        logs = [payments(seed, trap_from=trap_from) for seed in range(6)]
        actions = [replayed(hc.Recalibrator(decision=hiding(), explore=explore, seed=0), log).action for log in logs]
        costs[name] = np.mean(
            [log.cost(hiding(), each, expected=True)[log.day >= 30] for log, each in zip(logs, actions, strict=True)]
        )
    assert costs["trap"] <= 7.15 < 8.5 < costs["held"]
    assert costs["no trap"] <= 8.10


@pytest.mark.parametrize("kind", [hc.Recalibrator, hc.MulticlassRecalibrator])
def test_a_storm_that_hides_every_outcome_is_seen_to_pass(kind, rng):
    storms = np.arange(30_000) // 300 % 10 == 5
    y = rng.random(len(storms)) < np.where(storms, 0.9, 0.1)
    found = kind(decision=hiding(), seed=0).replay(np.full(len(y), 0.1), y, delay=20)
    assert (found.action[~storms] == "block").mean() < 0.12 < (found.action[storms] == "block").mean()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_a_backtest_plays_the_hiding_out_beside_a_twin_that_sees_all(kind):
    f = KINDS[kind](explore=0.1, seed=0)
    p, y, inputs = rows_for(f, 2000)
    result = hc.backtest(f, p, y, delay=5, **inputs)
    found = f.replay(p, y, delay=5, **inputs)
    decision = hc.Decision(**f.decision.settings() | {"hides": None})
    seeing = type(f)(**f.settings() | {"decision": decision, "explore": None}).replay(p, y, delay=5, **inputs)
    data = inputs.get("data")
    values = decision.table.realised(y, decision.amounts_in(data, y))
    cost = -values[np.arange(len(y)), [decision.actions.index(action) for action in found.action]].mean()

    assert (result.hiding.hidden, result.hiding.explored) == ((found.action == "block").sum(), found.explored.sum())
    assert result.hiding.cost == pytest.approx(cost)
    assert result.loss_before - result.saving.value == pytest.approx(cost)
    assert result.hiding.exploring_cost == pytest.approx(cost - decision.review(y, found.p, data=data).cost)
    assert result.hiding.cost_seeing_all == pytest.approx(decision.review(y, seeing, data=data).cost)
    assert f"hid {result.hiding.hidden:,} outcomes" in " ".join(result.details)
    assert "Exploring, to see some hidden outcomes, would have" in result.verdict
    assert "What hiding the outcomes costs" in result.to_html()


def test_a_backtest_weighs_what_hiding_costs(rng):
    f = hc.Recalibrator(decision=hiding(), explore=0.1, seed=0)
    p, y, _ = rows_for(f, 2000)
    weights = rng.exponential(size=len(y)) * (1 + 4 * y)
    result = hc.backtest(f, p, y, delay=5, sample_weight=weights).hiding
    found = f.replay(p, y, delay=5)
    costs = -f.decision.table.realised(y, None)[np.arange(len(y)), f.decision.numbers_of(found.action.tolist())]
    assert result.cost == pytest.approx(np.average(costs, weights=weights))
    assert result.excess.value == pytest.approx(result.cost - result.cost_seeing_all)


def test_a_backtest_with_dates_and_silence_never_takes_a_block_for_a_no():
    log = payments(0, days=60)
    paid = np.datetime64("2025-01-01") + log.day
    f = hc.Recalibrator(decision=hiding(), settle_after=timedelta(days=5), on_expiry=0, seed=0)
    result = hc.backtest(f, log.score, log.fraud, issued_at=paid, known_at=paid + np.where(log.fraud, 2, 5))
    assert result.hiding.cost < 1.02 * result.hiding.cost_seeing_all


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("kind", [Fraudster, Ambusher])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_true_swap_regret_stays_within_its_bound(n_classes, kind, delay):
    opponent = kind(n_classes=n_classes)
    decision = hc.Decision(**opponent.decision.settings() | {"hides": "block"})
    f = (hc.Recalibrator if n_classes == 2 else hc.MulticlassRecalibrator)(decision=decision, seed=0)
    played = duel(f, opponent, 60_000, delay=delay)
    found = f.algorithm.assess(f.stream.counts)
    assert played.swap_regret(decision) <= min(found.regret_bound, 1.5)
    assert played.harm <= min(found.harm_bound, 0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_it_says_when_explored_rows_are_open_and_promises_nothing_once_they_have_expired(kind):
    f = KINDS[kind](explore=0.3, seed=0, expire_after=1000)
    p, y, inputs = rows_for(f)
    explored = 0
    for row in range(len(p)):
        issued = f.forecast(p[row], at=row, **part(inputs, row))
        explored += issued.explored
        if not issued.explored:
            f.observe(issued.id, y[row])
    assert f"{explored} of the {explored} explored rows are still open" in f.status().promise
    f.advance(2000)
    found = f.status()
    assert f"nothing is promised, since {explored} of the {explored} explored rows" in found.promise.lower()
    assert {found.bound, found.harm_bound, found.regret_bound, *(group.bound for group in found.groups)} == {None}


def test_a_stake_just_at_the_limit_may_be_explored():
    chances = [hc.Recalibrator(decision=hiding(), explore_up_to=most).forecast(0.9).propensity for most in (69.99, 70)]
    assert chances[0] == 0 < chances[1]
