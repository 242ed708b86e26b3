"""The guard's theorem: each step of its proof, and then the opponents that go after each promise."""

import math

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.online.kernels import claims, guard, multiclass, multiclass_guard, recalibrator
from hedgecast.theory.adversaries import Contrarian
from tests.naive.claims import Claims, Row
from tests.opponents import Fraudster, Pinner, Punisher, duel


def recalibrator_for(n_classes, **options):
    if n_classes == 2:
        return hc.Recalibrator(seed=0, **options)
    return hc.MulticlassRecalibrator(n_classes=n_classes, seed=0, **options)


def as_vector(p):
    return np.array([1 - p, p]) if np.ndim(p) == 0 else np.asarray(p)


class Follower:
    """Plays the outcome that adds most to the claims' totals, and keeps those claims beside the forecaster."""

    def __init__(self, n_classes, delay):
        self.n_classes, self.delay = n_classes, delay
        harmless = [0] * (n_classes - 1)
        costs = {
            "allow": [*harmless, "amount"],
            "review": [*[1] * (n_classes - 1), "0.3*amount"],
            "block": [6] * n_classes,
        }
        options = {"groups": "side", "cells": 3} if n_classes == 2 else {}
        self.f = recalibrator_for(n_classes, decision=hc.Decision.from_costs(costs), **options)
        self.claims = Claims(self.f.edges if n_classes == 2 else None)
        self.outcomes, self.pressed = [], set()

    def hint_of(self, key):
        record = self.f.stream.memory.entries[key][3]
        if self.n_classes == 2:
            return as_vector(record[recalibrator.GUARD + guard.HINT])
        return record[multiclass.guard_start(self.f.algorithm.state) :][: self.n_classes].copy()

    def allowance(self, claim):
        state, most_open = self.f.algorithm.state, self.f.stream.counts.most_open
        if self.n_classes == 2:
            widening = max(1 + most_open / (len(state.edges) - 1), state.runs[-1, guard.WIDENING])
            return self.claims.binary_allowance(claim, widening)
        widening = max(1 + most_open / self.n_classes, state.runs[-1, multiclass_guard.WIDENING])
        return 3 * math.sqrt((state.regions[claim[1], claim[2], multiclass_guard.NOISE] + 1) * widening)

    def press(self, rng):
        """Put some claims of each kind under pressure, which outcomes alone would take long to do."""
        self.f.stream.catch_up(self.f.stream.present)
        state, naive = self.f.algorithm.state, self.claims
        unit = self.f.algorithm.claims.unit
        action, other = (int(each) for each in rng.permutation(3)[:2])
        for claim, place, scale, excess in (
            (("hint",), claims.AGAINST_HINT, 1, rng.uniform(-3, 9)),
            (("score",), claims.AGAINST_SCORE, 1, rng.uniform(-3, 9)),
            (("swap", action, other), claims.SWAPS + 3 * action + other, unit, 500),
        ):
            naive.totals[claim] = 3 * math.sqrt(naive.squares[claim] + 1) + excess
            state.claims[place, claims.TOTAL] = naive.totals[claim] / scale
        naive.totals["extra",] = 1.5 * math.sqrt(naive.squares["extra",]) + rng.uniform(-200, 500)
        state.versus[claims.TOTAL] = naive.totals["extra",] / unit
        if self.n_classes == 2:
            cell = int(np.searchsorted(self.f.edges, rng.uniform(0.1, 0.9), side="right"))
            claim, sums = ("cell", "all", cell), state.cells[0, cell - 1]
        else:
            claim, sums = ("cell", action, other), state.regions[action, other]
        sums[guard.BIAS] = naive.totals[claim] = rng.choice([-1, 1]) * (self.allowance(claim) + 8)

    def play(self, t, rng):
        """One round. It returns the row, the forecast's values and their chances, and the risk under each outcome."""
        score = Contrarian(n_classes=self.n_classes).score(t, rng)
        amount = rng.lognormal(3, 1) * (1000 if t % 97 == 60 else 1)
        inputs = {"data": {"amount": amount}} | ({"groups": "ab"[t % 2]} if self.n_classes == 2 else {})
        values, chances = self.f.distribution(score, **inputs)
        issued = self.f.forecast(score, **inputs)
        costs = np.array([[0.0], [1], [6]]).repeat(self.n_classes, axis=1)
        costs[:2, -1] = amount, 0.3 * amount
        row = Row(
            self.hint_of(t), as_vector(score), costs, tuple(inputs.get("groups", "")), forecast=as_vector(issued.p)
        )
        assert issued.action == self.f.decision.actions[(costs @ row.forecast).argmin()]
        self.claims.price(row)
        values = np.array([as_vector(value) for value in values])
        risks = chances @ [self.claims.risks(row, value, self.allowance) for value in values]
        touched = self.claims.steps(row, row.forecast)
        self.pressed |= {claim[0] for claim in touched if self.claims.pressure(claim, row, self.allowance)}
        self.claims.issue(t, row)

        self.outcomes.append(int(np.argmax(risks - 1e-3 * chances @ values)))
        if t >= self.delay:
            self.f.observe(t - self.delay, self.outcomes[t - self.delay])
            self.claims.close(t - self.delay, self.outcomes[t - self.delay])
        return row, values, chances, risks


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_each_round_keeps_to_the_proof(n_classes, delay, rng):
    follower = Follower(n_classes, delay)
    shortfall = 0.0
    for t in range(3000):
        if t % 100 == 50:
            follower.press(rng)
        row, values, chances, risks = follower.play(t, rng)
        shortfall += max(risks.max(), 0)
        # With the standing pressure against the hint, no outcome adds to the pressures more than is allowed.
        against_hint = chances @ [follower.claims.steps(row, value)["hint",] for value in values]
        if n_classes == 2:
            assert (risks + min(t, delay) * against_hint).max() <= 1e-3
        elif risks.any():
            squares = chances @ ((np.eye(n_classes) - values[:, None]) ** 2).sum(axis=2)
            assert (2 * (risks + 4 * min(t, delay) * against_hint) + squares).max() <= 4 + 1e-6
    assert follower.pressed == {"cell", "swap", "hint", "score", "extra"}

    f, naive = follower.f, follower.claims
    f.stream.catch_up(f.stream.present)
    state, counts = f.algorithm.state, f.stream.counts
    assert state.tallies[claims.SHORTFALL] == pytest.approx(shortfall, rel=1e-6, abs=1e-6)
    growth = naive.overlap + 2 * shortfall
    assert f.algorithm.claims.growth(state, counts, counts.resolved).squared == pytest.approx(growth, rel=1e-4)

    def open_on(kind):
        return sum(reach for _, own in naive.open.values() for family, reach in own.items() if family[0] == kind)

    status, rows = f.status(), 3000 - delay
    harm_bound = 3 * math.sqrt(naive.squares["score",] + 1) + math.sqrt(2) * (math.sqrt(growth) + open_on("score"))
    assert (status.harm, status.harm_bound) == pytest.approx(
        (naive.totals["score",] / rows, harm_bound / rows), rel=1e-4
    )
    swaps = [[("swap", action, other) for other in range(3)] for action in range(3)]
    regret = sum(max(naive.totals[claim] + naive.outsized[claim] for claim in own) for own in swaps)
    noise = sum(1.5 * math.sqrt(max(naive.squares[claim] for claim in own)) for own in swaps)
    regret_bound = noise + naive.scale * (math.sqrt(6 * growth) + open_on("swap")) / math.sqrt(naive.swap_weight)
    regret_bound += sum(max(naive.outsized[claim] for claim in own) for own in swaps)
    assessed = found = f.algorithm.assess(counts)
    extra = naive.totals["extra",] + naive.outsized["extra",]
    extra_bound = 1.5 * math.sqrt(naive.squares["extra",]) + max(naive.outsized["extra",], 0)
    extra_bound += naive.scale * (math.sqrt(growth) + open_on("extra")) / math.sqrt(naive.swap_weight)
    assert (found.extra_cost, found.extra_cost_bound) == pytest.approx((extra / rows, extra_bound / rows), rel=1e-4)
    assert (found.regret, found.regret_bound) == pytest.approx((regret / rows, regret_bound / rows), rel=1e-4)
    if n_classes == 2:
        cells = len(f.edges) - 1
        widening = max(1 + delay / cells, state.runs[-1, guard.WIDENING])
        for name, found in (("all", assessed), *((group.label, group) for group in assessed.groups)):
            own = naive.rows[name]
            still_open = sum(r for _, each in naive.open.values() for k, r in each.items() if k[:2] == ("cell", name))
            bound = 3 * math.sqrt(widening * cells * (own / 4 + cells)) + math.sqrt(cells * growth) + still_open
            assert found.bound == pytest.approx(bound / own, rel=1e-4)
    else:
        widening = max(1 + delay / 3, state.runs[-1, multiclass_guard.WIDENING])
        bound = 3 * math.sqrt(widening * 9 * (rows + 9)) + math.sqrt(9 * growth) + math.sqrt(3) * open_on("cell")
        assert assessed.bound == pytest.approx(bound / rows, rel=1e-4)


def check_promises(f, played):
    status = f.status()
    assert status.harm == pytest.approx(played.harm, abs=1e-9)
    assert status.harm <= min(status.harm_bound, 0.002)
    assert status.error <= status.bound


@pytest.mark.slow
@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize("opponent", [Pinner, Punisher])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_opponent_makes_the_issued_forecasts_do_harm(n_classes, opponent, delay):
    f = recalibrator_for(n_classes)
    check_promises(f, duel(f, opponent(n_classes=n_classes), 100_000, delay=delay))


@pytest.mark.slow
@pytest.mark.parametrize(("n_classes", "delay", "most"), [(2, 0, 0.3), (2, 100, 0.6), (3, 0, 0.3), (3, 100, 0.6)])
def test_swap_regret_is_low_with_costs_by_row(n_classes, delay, most):
    fraudster = Fraudster(n_classes=n_classes)
    f = recalibrator_for(n_classes, decision=fraudster.decision)
    played = duel(f, fraudster, 100_000, delay=delay)
    check_promises(f, played)
    assert f.status().regret == pytest.approx(fraudster.decision.swap_regret(played.y, played.p, data=played.data))
    is_wider_than_the_whole_cost = (n_classes, delay) == (2, 100)
    assert (f.status().regret_bound is None) == is_wider_than_the_whole_cost
    assert f.status().regret <= min(f.status().regret_bound or most, most)


@pytest.mark.parametrize("rows", [[0], [3, 4], [5000]])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_huge_amount_does_not_turn_the_guard_off(n_classes, rows, rng):
    amount = rng.lognormal(3, 1, 40_000)
    y = (n_classes - 1) * (rng.random(40_000) < np.where(amount > 40, 0.01, 0.25))
    amount[rows], y[rows] = 1e7, 0
    costs = [[*[0] * (n_classes - 1), "amount"], [5] * n_classes]
    f = recalibrator_for(n_classes, decision=hc.Decision.from_costs(costs))
    p = np.tile([0.8, *[0] * (n_classes - 2), 0.2], (40_000, 1))
    f.replay(p, y, data={"amount": amount}, delay=10)
    assert f.status().regret < 0.2  # Unguarded, it is 0.55.
    assert f.status().harm_bound < 0.1


def test_a_loss_that_was_too_large_to_guard_is_counted_and_named(rng):
    amount = np.where(np.arange(3000) == 2000, 1e7, 10)
    y = amount > 10
    f = recalibrator_for(2, decision=hc.Decision.from_costs([[0, "amount"], ["0.5*amount", "0.5*amount"]]))
    f.replay(np.full(3000, 0.01), y, data={"amount": amount})
    status = f.status()
    assert 1600 < status.regret <= status.regret_bound
    assert "times the usual at stake" in status.promise


def test_two_classes_have_the_bounds_of_a_single_column(rng):
    p = rng.dirichlet([1, 1], 5000)
    f = hc.MulticlassRecalibrator(n_classes=2, seed=0)
    f.replay(p, rng.random(5000) < p[:, 1] ** 2)
    status = f.status()
    f.stream.catch_up(f.stream.present)
    whole = f.algorithm.assess(f.stream.counts)
    assert (status.harm, status.harm_bound, status.bound) == (whole.harm / 2, whole.harm_bound / 2, whole.bound / 2)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_pressure_that_an_earlier_format_brought_widens_the_bounds(n_classes, rng):
    f = recalibrator_for(n_classes)
    f.replay(rng.dirichlet(np.ones(n_classes), 5000), rng.integers(n_classes, size=5000))
    before = f.status().harm_bound
    f.algorithm.state.tallies[claims.HEAD_START] = 100
    assert f.status().harm_bound == pytest.approx(before + math.sqrt(2) * 100 / 5000)


@pytest.mark.slow
def test_the_pinner_with_groups():
    f = recalibrator_for(2, groups="side")
    check_promises(f, duel(f, Pinner(), 20_000, groups=3))


@pytest.mark.slow
def test_the_fraudster_beats_a_forecaster_that_is_only_calibrated():
    class Blind(hc.Recalibrator):
        def distribution(self, score, data):
            return super().distribution(score)

        def forecast(self, score, data):
            return super().forecast(score)

    fraudster = Fraudster()
    found = [duel(f, fraudster, 10_000) for f in (Blind(seed=0), recalibrator_for(2, decision=fraudster.decision))]
    blind, guarded = (fraudster.decision.swap_regret(each.y, each.p, data=each.data) for each in found)
    assert guarded < 0.6 < 2 < blind


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_unit_of_the_costs_changes_no_forecast(n_classes, rng):
    p = rng.dirichlet(np.ones(n_classes), 3000)
    amount = rng.lognormal(3, 1, 3000)
    y = np.where(amount < 15, n_classes - 1, 0)  # So a calibrated forecast blocks the large ones for nothing.
    found = []
    for unit in (1, 2.0**-40, 2.0**300):
        costs = [[*[0] * (n_classes - 1), "amount"], [5 * unit] * n_classes]
        f = recalibrator_for(n_classes, decision=hc.Decision.from_costs(costs))
        forecasts = f.replay(p, y, data={"amount": unit * amount}, delay=2)
        found.append((forecasts, f.algorithm.assess(f.stream.counts).regret_bound / unit))
    unguarded = recalibrator_for(n_classes).replay(p, y, delay=2)
    assert np.abs(found[0][0] - unguarded).max() > 0.1
    for forecasts, bound in found[1:]:
        np.testing.assert_allclose(forecasts[:300], found[0][0][:300], atol=1e-6)
        assert bound == pytest.approx(found[0][1], rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("kind", ["one column", "two columns", "three columns"])
def test_at_a_tie_the_regret_is_that_of_the_action_played(kind, by_row):
    n_classes = 3 if kind == "three columns" else 2
    for amount in range(6, 150):
        costs = [[*[0] * (n_classes - 1), "amount" if by_row else amount], [5] * n_classes]
        make = hc.Recalibrator if kind == "one column" else hc.MulticlassRecalibrator
        f = make(decision=hc.Decision.from_costs(costs), seed=0)
        p = 5 / amount
        score = {"one column": p, "two columns": [1 - p, p], "three columns": [0.3 * (1 - p), 0.7 * (1 - p), p]}[kind]
        issued = f.forecast(score, data={"amount": amount} if by_row else None)
        f.observe(issued.id, n_classes - 1)
        assert f.status().regret == pytest.approx(amount - 5 if issued.action == 0 else 0)
