import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog
from scipy.special import softmax

import hedgecast as hc
from hedgecast.online.kernels import claims, game, multiclass_guard
from hedgecast.saving import dumps, loads
from hedgecast.theory import games
from hedgecast.theory.adversaries import Contrarian, RegimeSwitch, Regretful, play
from hedgecast.theory.tree import tree_bound
from tests import streams
from tests.naive.forecasters import tree_levels


def full_error(y, p):
    return hc.calibration_error(y, p, bins="exact", kind="full")


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(-3, 3)))
def test_the_solver_matches_a_linear_programme(loss):
    m, n = loss.shape
    bounds = [(0, None)] * n + [(None, None)]
    value = linprog([0] * n + [1], np.c_[loss, -np.ones(m)], np.zeros(m), [[1] * n + [0]], [1], bounds).fun
    columns, rows = game.solve(loss)
    assert ((loss @ columns).max(), (rows @ loss).min()) == pytest.approx((value, value), abs=1e-8)


@pytest.mark.parametrize(("n_classes", "grid"), [(2, 4), (3, 5), (5, 3)])
def test_the_simplex_game_value_is_within_the_grid_radius_at_every_round(n_classes, grid):
    f, seen, corners = hc.SimplexHedger(n_classes=n_classes, grid=grid, seed=0), {}, np.eye(n_classes)
    for _ in range(500):
        values, chances = f.distribution()
        means = np.array([np.mean(seen.get(tuple(d), [d]), axis=0) for d in values])
        each = [chances @ (((a - values) ** 2).sum(axis=1) - ((a - means) ** 2).sum(axis=1)) for a in corners]
        assert max(each) <= (n_classes // 2) * -(-n_classes // 2) / (n_classes * grid**2) + 1e-9
        issued = f.forecast()
        f.observe(issued.id, np.argmax(each))
        seen.setdefault(tuple(issued.p), []).append(corners[np.argmax(each)])


@pytest.mark.parametrize("groups", [None, "shop"])
@pytest.mark.parametrize(
    "table", [None, {"a": [0, 1, 3], "b": [2, 1, 0]}, {"a": [0, 1, 3], "b": [2, 1, 0], "c": [1] * 3}]
)
def test_it_is_saved_with_the_regions_of_a_decision_that_was_replaced(table, groups, rng):
    p = rng.dirichlet([2, 1, 2], 1500)
    y = (np.log(p) + np.array([0, 0.8, 0]) + rng.gumbel(size=p.shape)).argmax(axis=1)
    shops = np.arange(750) % 3 if groups else None
    first = hc.Decision.from_costs({"a": [0, 4, 3], "b": [2, 1, 2]})
    forecaster = hc.MulticlassRecalibrator(decision=first, groups=groups, seed=0)
    forecaster.replay(p[:750], y[:750], delay=5, groups=shops)
    forecaster.decision = table and hc.Decision.from_costs(table)
    loaded = loads(dumps(loads(dumps(forecaster), "once")), "twice")
    np.testing.assert_array_equal(*(each.replay(p[750:], y[750:], groups=shops) for each in (forecaster, loaded)))


@pytest.mark.parametrize("score", [[0.5, 0.6, -0.1], [0.5, 0.5, 0.5], [0.5, 0.5, np.nan]])
def test_a_single_list_is_checked_as_a_batch_is(score):
    with pytest.raises(hc.InputError, match="score"):
        hc.MulticlassRecalibrator(n_classes=3).forecast(score)


def test_the_simplex_error_is_within_its_bound_against_an_adversary():
    f = hc.SimplexHedger(n_classes=3, grid=5, seed=0)
    record = play(f, Contrarian(n_classes=3), 5000, seed=0)
    assert full_error(record.y, record.p) == pytest.approx(f.status().error)
    assert f.status().error <= f.status().bound < 0.6


def test_a_grid_too_large_is_refused_with_its_size():
    with pytest.raises(hc.InputError, match="10,015,005 points.*MulticlassRecalibrator"):
        hc.SimplexHedger(n_classes=10, grid=20)


@pytest.mark.parametrize("options", [{}, {"hold": 2}, {"smoothing": True}, {"hold": 3, "smoothing": True}])
def test_tree_cal_equals_its_definition_also_past_the_horizon(rng, options):
    f, y = hc.TreeCal(n_classes=4, branching=3, depth=3, seed=0, **options), rng.integers(4, size=200).tolist()
    for t, outcome in enumerate(y):
        np.testing.assert_allclose(f.distribution()[0], tree_levels(y, t, 4, 3, 3, **options))
        f.observe(f.forecast().id, outcome)


def test_tree_cal_meets_its_bounds():
    f, bias = hc.TreeCal(n_classes=3, branching=16, depth=3, seed=0), {}
    for _ in range(f.horizon):
        values, chances = f.distribution()
        y = (chances @ values).argmin()
        for value, chance in zip(values, chances, strict=True):
            bias[tuple(value)] = bias.get(tuple(value), 0) + chance * (np.eye(3)[y] - value)
        f.observe(f.forecast().id, y)
    assert np.abs(list(bias.values())).sum() / f.horizon <= tree_bound(3, 16, 3, np.inf) < 4 / 3
    held = hc.TreeCal(n_classes=3, branching=16, depth=2, hold=40, seed=0)
    record = play(held, Contrarian(n_classes=3), held.horizon)
    assert full_error(record.y, record.p) <= held.status().error + 1e-9 <= held.status().bound


# benchmarks/multiclass.py plays more of these games.
@pytest.mark.slow
@pytest.mark.parametrize(("n_classes", "top_label"), [(2, False), (3, True), (4, False), (5, True)])
def test_swap_regret_is_low_against_an_adversary(rng, n_classes, top_label):
    decision = hc.Decision(np.eye(n_classes) if top_label else rng.random((4, n_classes)))
    f = hc.MulticlassRecalibrator(decision=decision, seed=0)
    record = play(f, Regretful(decision), 10_000, seed=0)
    review, status = decision.review(record.y, record.p), f.status()
    assert review.swap_regret <= 0.03
    # The promise is for the expectation: the draws alone move one run's regret by about 0.005.
    reruns = [
        play(hc.MulticlassRecalibrator(decision=decision, seed=s), Regretful(decision), 10_000, seed=s)
        for s in (1, 2, 3)
    ]
    assert np.mean([decision.swap_regret(run.y, run.p) for run in (record, *reruns)]) <= 0.03
    assert status.regret == pytest.approx(review.swap_regret, abs=1e-12)
    assert status.regret <= status.regret_bound
    # The kernel's regions are the decision's.
    assert review.regret_bound == pytest.approx(np.ptp(decision.utility) * status.error * (1 + (n_classes == 2)))
    assert f.algorithm.overshoot() == 0


def test_the_same_adversary_defeats_the_raw_scores(rng):
    decision, adversary = hc.Decision(np.eye(3)), Regretful(hc.Decision(np.eye(3)))
    p = rng.dirichlet(np.ones(3), 300)
    y = [adversary.outcome(0, row, row[None], np.ones(1), rng) for row in p]
    assert decision.swap_regret(y, p) > 0.3


@pytest.mark.slow
def test_a_solver_that_gives_up_warns_and_widens_the_bound():
    sound, broken = (hc.MulticlassRecalibrator(n_classes=3, seed=0) for _ in range(2))
    broken.algorithm.state.scalars[multiclass_guard.MOST_TRIES] = 0
    play(sound, Contrarian(n_classes=3), 3000, seed=0)
    with pytest.warns(UserWarning, match="wider bound"):
        play(broken, Contrarian(n_classes=3), 3000, seed=0)
    assert (broken.status().bound or 2) >= max(broken.status().error, 2 * sound.status().bound)


def test_it_tracks_drift_and_spares_a_calibrated_stream(rng):
    record = play(hc.MulticlassRecalibrator(seed=0), RegimeSwitch(period=1000, n_classes=4), 5000, delay=20, seed=0)
    assert hc.log_loss(record.y, record.p) < hc.log_loss(record.y, record.score) - 0.05
    z = rng.normal(0, 6, (20_000, 10))
    y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
    assert (
        hc.log_loss(y, hc.MulticlassRecalibrator(seed=0).replay(softmax(z, 1), y))
        < hc.log_loss(y, softmax(z, 1)) + 2e-3
    )


def test_soccer_and_shifted_cifar(real_data, rng):
    matches, names = pd.read_csv(real_data / "soccer_matches.csv.gz"), ["home", "draw", "away"]
    forecasts = hc.MulticlassRecalibrator(seed=0).replay(matches[names], matches.result, classes=names)
    raw, ours = (hc.brier_score(matches.result, p, classes=names) for p in (matches[names], forecasts))
    assert ours < raw + 0.001
    cifar = np.load(real_data / "cifar10_resnet50.npz")
    kept = (np.arange(10_000) < 5000) | (cifar["test_labels"] < 3) | (rng.random(10_000) < 0.1)
    z, y = cifar["test_logits"][kept], cifar["test_labels"][kept]
    fixed = hc.Temperature(scale="logit").fit(cifar["val_logits"], cifar["val_labels"]).predict(z)
    ours = hc.log_loss(y, hc.MulticlassRecalibrator(scale="logit", seed=0).replay(z, y))
    assert ours < min(hc.log_loss(y, fixed), hc.log_loss(y, z, scale="logit"))


def test_the_first_good_score_settles_the_classes(tmp_path):
    f = hc.MulticlassRecalibrator(seed=0)
    blank = dumps(f)
    assert f.distribution([0.25] * 4)[0].shape == (1, 4)
    with pytest.raises(hc.InputError):
        f.replay([[0.25] * 4], [7])
    assert dumps(f) == blank
    hc.save(f, tmp_path / "f.json")
    f = hc.load(tmp_path / "f.json").fit([[0.8, 0.1, 0.1]] * 300, [2] * 300)
    assert f.forecast([0.8, 0.1, 0.1]).p.argmax() == 2
    f.reset_tracker()
    assert f.forecast([0.8, 0.1, 0.1]).p == pytest.approx([0.8, 0.1, 0.1])
    with pytest.raises(hc.InputError, match="has 3 classes"):
        f.forecast([0.25] * 4)


def test_the_planned_settings_meet_the_bound():
    needs = {need.forecaster: need for need in hc.rounds_needed(0.5, n_classes=3).needs}
    for name, make in {
        "FosterHart": hc.FosterHart,
        "SimplexHedger": lambda **o: hc.SimplexHedger(n_classes=3, **o),
    }.items():
        f = make(**needs[name].settings)
        f.replay(y=np.zeros(needs[name].rounds))
        assert 0.49 < f.status().bound <= 0.5
    assert 0.49 < tree_bound(3, **needs["TreeCal"].settings) <= 0.5


def test_calibrated_players_approach_correlated_equilibrium_where_fictitious_play_does_not():
    assert games.equilibrium_distance(1 - np.roll(np.eye(3), 2, axis=1), *games.SHAPLEY) == pytest.approx(0, abs=1e-9)
    assert games.equilibrium_distance([[1, 0], [0, 0]], [[1, 0], [0, 1]], [[0, 1], [1, 0]]) == pytest.approx(0.75)
    match = games.play_game(*games.SHAPLEY, rounds=10_000, seed=0)
    assert match.distance < 0.05 < 0.15 < games.fictitious_play(*games.SHAPLEY, rounds=10_000).distance
    mixed = [hc.SimplexHedger(n_classes=3, seed=0), hc.Recalibrator(seed=1)]
    assert (
        games.play_game([[1, 0, 0], [0, 1, 1]], [[0, 1, 0], [1, 0, 0]], rounds=2000, forecasters=mixed).distance < 0.2
    )


@pytest.mark.parametrize("method", ["recalibrator", "simplex-hedger", "tree-cal"])
def test_the_commands_take_a_column_a_class(run, rng, method):
    frame = pd.DataFrame(rng.dirichlet(np.ones(3), 300), columns=["a", "b", "c"]).assign(y=rng.choice(list("abc"), 300))
    frame.to_csv("log.csv", index=False)
    options = ["--outcome", "y", "--utility", "x=1,0,0", "--utility", "z=0,1,1"]
    found = run.json(
        "backtest",
        "log.csv",
        *(f"--prob={c}" for c in "abc"),
        *options,
        "--method",
        method,
        "--delay=0",
        "--out",
        "o.csv",
    )
    again = run.json("decide", "o.csv", *(f"--prob=forecast_{c}" for c in "abc"), *options, "--classes", "a,b,c")
    assert again["swap_regret"] == pytest.approx(found["decision"]["after"]["swap_regret"])


def test_tree_cal_draws_each_level_alike_and_counts_its_own_error(rng):
    f, y = hc.TreeCal(n_classes=3, branching=4, depth=3, seed=0), rng.integers(3, size=640).tolist()
    levels, biases = [], {}
    for t, outcome in enumerate(y):
        issued = f.forecast()
        levels.append(level := int(f.stream.memory.entries[issued.id][3][-1]))
        block = level, t // 4 ** (2 - level)
        biases[block] = biases.get(block, 0) + np.eye(3)[outcome] - issued.p
        f.observe(issued.id, outcome)
    assert np.bincount(levels).min() > 170
    assert f.status().error == pytest.approx(np.abs(list(biases.values())).sum() / 640)


def replay_calibrated_scores(rng, n_classes):
    """A recalibrator after a long stream that needed no repair, and that stream's scores."""
    p = rng.dirichlet(np.ones(n_classes), 100_000)
    forecaster = hc.MulticlassRecalibrator(seed=0)
    forecaster.replay(p, streams.drawn(p, rng))
    return forecaster, p


@pytest.mark.slow
def test_calibrated_scores_of_ten_classes_seldom_leave_the_guard_hedging(rng):
    """Of 100 biases, one is always near its allowance. Leaning against them must not use up the Brier allowance."""
    are_hedging = []
    harms = []
    for _ in range(10):
        forecaster, p = replay_calibrated_scores(rng, n_classes=10)
        are_hedging.append(all(len(forecaster.distribution(score)[1]) > 1 for score in p[:20]))
        harms.append(forecaster.status().harm)
    assert sum(are_hedging) <= 2
    assert np.median(harms) < 0.0001


@pytest.mark.slow
def test_calibrated_scores_of_twenty_classes_come_to_little_harm(rng):
    """The guard does hedge here. Taking that for an adversary's work would narrow the allowances, and add harm."""
    harms = []
    for _ in range(3):
        forecaster, _ = replay_calibrated_scores(rng, n_classes=20)
        harms.append(forecaster.status().harm)
    assert np.mean(harms) < 0.0003


@pytest.mark.parametrize(("harm_used", "leans"), [(0.0, True), (0.9, False)])
def test_a_lean_begins_later_once_harm_has_been_done(harm_used, leans):
    hint = np.array([0.6, 0.3, 0.1])
    forecaster = hc.MulticlassRecalibrator(seed=0)
    forecaster.replay(np.full((1, 3), 1 / 3), [0])
    state = forecaster.algorithm.state
    region = multiclass_guard.region_of(state, hint)
    allowance = np.sqrt(multiclass_guard._squared_allowance(state, region, 1, 0))
    state.regions[region, 1, multiclass_guard.BIAS] = 0.7 * allowance
    harm = state.claims[claims.AGAINST_SCORE]
    harm[claims.TOTAL] = harm_used * claims.BRIER_SIGMAS * np.sqrt(harm[claims.SQUARES] + 1)

    leaned = np.empty(3)
    multiclass_guard._lean(state, np.zeros(forecaster.algorithm.record_width), hint, leaned, 0)
    assert (leaned[1] > hint[1]) == leans
