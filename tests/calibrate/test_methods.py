import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, softmax
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression

import hedgecast as hc
from tests.naive import measures


@pytest.mark.parametrize("weighted", [False, True])
def test_isotonic_agrees_with_scikit_learn(weighted, rng):
    scores, new = rng.normal(size=5000).round(2), rng.normal(0, 2, 1000)
    y, weights = rng.random(5000) < expit(scores), rng.random(5000) if weighted else None
    theirs = IsotonicRegression(out_of_bounds="clip").fit(scores, y, weights).predict(new)
    np.testing.assert_allclose(hc.Isotonic().fit(scores, y, weights).predict(new), theirs, rtol=0, atol=1e-12)
    assert (np.diff(hc.Isotonic(strict=True).fit(scores, y, weights).predict(np.sort(new))) > 0).all()


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 1)), min_size=1, max_size=20))
def test_venn_abers_equals_brute_force(rows):
    scores, y = zip(*rows, strict=True)
    new = np.arange(-2, 17) / 2
    expected = [measures.venn_abers(scores, y, score) for score in new]
    for weights in (None, [0.3] * len(y)):
        found = hc.VennAbers().fit(scores, y, weights).predict_interval(new)
        np.testing.assert_allclose(np.transpose(found), expected, atol=1e-12)


@pytest.mark.parametrize("rows", [300, 300_000])
def test_platt_and_beta_are_maximum_likelihood(rows, rng):
    p = rng.random(rows)
    y = rng.random(rows) < p**2
    for ours, x in ((hc.Platt(), logit(p)[:, None]), (hc.Beta(), np.column_stack((np.log(p), -np.log1p(-p))))):
        theirs = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(x, y).predict_proba(x)[:, 1]
        np.testing.assert_allclose(ours.fit(p, y).predict(p), theirs, atol=1e-7)


def test_beta_stays_monotone(rng):
    p = rng.random(2000)
    for truth in (4 * p * (1 - p), 1 - p):
        assert (np.diff(hc.Beta().fit(p, rng.random(2000) < truth).predict(np.sort(p))) >= 0).all()


def test_separated_outcomes_do_not_give_certainty():
    p, y = [0.1, 0.2, 0.8, 0.9], [0, 0, 1, 1]
    for make in (hc.Platt, hc.Beta, hc.Temperature):
        assert 0.6 < make().fit(p, y).predict([0.9])[0] < 0.99


def test_scores_of_exactly_0_and_1_do_not_wreck_the_slope(rng):
    truth = rng.random(20_000)
    votes = rng.binomial(10, truth) / 10
    y = rng.random(len(truth)) < truth
    assert hc.brier_score(y, hc.Beta().fit(votes, y).predict(votes)) < hc.brier_score(y, votes) + 0.005


@pytest.mark.parametrize("rows", [500, 150_000])
def test_temperature_minimises_log_loss(rows, rng):
    z = rng.normal(0, 3, (rows, 8))
    y = (z / 1.7 + rng.gumbel(size=z.shape)).argmax(axis=1)
    best = minimize_scalar(lambda t: hc.log_loss(y, z / t, scale="logit"), bounds=(1, 3), options={"xatol": 1e-8}).x
    assert hc.Temperature(scale="logit").fit(z, y).temperature_ == pytest.approx(best, rel=1e-5)


def test_class_biases_are_recovered(rng):
    z, bias = rng.normal(0, 2, (50_000, 3)), np.array([1, 0, -1])
    fitted = hc.Temperature(bias=True, scale="logit").fit(z, (z / 2 + bias + rng.gumbel(size=z.shape)).argmax(axis=1))
    assert [fitted.temperature_, *fitted.bias_] == pytest.approx([2, *bias], abs=0.05)


def test_temperature_on_cifar(real_data):
    data = np.load(real_data / "cifar10_resnet50.npz")
    fitted = hc.Temperature(scale="logit").fit(data["val_logits"], data["val_labels"])
    raw = hc.log_loss(data["test_labels"], data["test_logits"], scale="logit")
    assert (
        hc.log_loss(data["test_labels"], fitted.predict(data["test_logits"])) < raw == pytest.approx(0.1755, abs=1e-4)
    )


def test_a_base_rate_undoes_undersampling(rng):
    truth = expit(rng.normal(-3, 1, 200_000))
    y = rng.random(len(truth)) < truth
    kept = y | (rng.random(len(y)) < 0.1)
    inflated = expit(logit(truth) + np.log(10))
    for fitted in (
        hc.BaseRate(new=y.mean()).fit(inflated[kept], y[kept]),
        hc.BaseRate(old=y[kept].mean()).fit(inflated, y),
    ):
        np.testing.assert_allclose(fitted.predict(inflated), truth, rtol=0.03)
    shifted = hc.BaseRate(old=[1 / 3] * 3, new=[0.7, 0.2, 0.1]).predict([[1 / 3] * 3, [1, 0, 0]])
    np.testing.assert_allclose(shifted, [[0.7, 0.2, 0.1], [1, 0, 0]])


def test_intervals_in_each_shape(rng):
    p, y = rng.dirichlet(np.ones(3), 300), rng.integers(3, size=300)
    low, high = hc.Histogram().fit(p, y).predict_interval(p)
    assert low.shape == p.shape
    assert (low < high).all()
    low, high = hc.VennAbers().fit(p[:, 0], y == 0).predict_interval([[0.4, 0.6]])
    assert low[0, 0] + high[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("truth", "chosen"),
    [
        (lambda p: p, type(None)),
        (lambda p: expit(logit(p) / 2), hc.Temperature),
        (lambda p: expit(logit(p) - 1), hc.Platt),
        (lambda p: np.where(p > 0.3, 0.8, 0.1), hc.VennAbers),
    ],
)
def test_auto_chooses_the_simplest_that_fits(truth, chosen, rng):
    p = rng.random(5000)
    fitted = hc.AutoCalibrator(seed=0).fit(p, rng.random(5000) < truth(p))
    assert type(fitted.chosen_) is chosen
    assert "log loss" in fitted.reason_


def test_auto_for_classes(rng):
    z = rng.normal(size=(3000, 3))
    fitted = hc.AutoCalibrator(seed=0).fit(
        softmax(z, axis=1), (z + np.array([1, 0, -1]) + rng.gumbel(size=z.shape)).argmax(axis=1)
    )
    assert fitted.chosen_.bias


def test_repeated_events_do_not_pass_for_evidence(rng):
    event = np.arange(60).repeat(100)
    p = rng.uniform(0.2, 0.8, 60)
    y, p = (rng.random(60) < p)[event], p[event]
    shuffled = rng.permutation(len(y))
    ways = [(p[shuffled], y[shuffled], None), (p, y, None), (p, y, event)]
    naive, *wary = (hc.AutoCalibrator(seed=0).fit(*way[:2], clusters=way[2]).predict(p) for way in ways)
    assert all(np.abs(each - p).mean() < np.abs(naive - p).mean() / 2 for each in wary)
    naive, *wary = (hc.Histogram(bins=3).fit(*way[:2], clusters=way[2]).predict_interval([0.5]) for way in ways)
    assert all(np.ptp(each) > 5 * np.ptp(naive) for each in wary)


def stated_confidences(rng, rows, others):
    """A quarter are 100%, and are right four times in five. The others are calibrated."""
    p = np.where(rng.random(rows) < 0.25, 1.0, others)
    return p, rng.random(rows) < np.where(p == 1, 0.8, p)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("kind", ["steps", "nearly sure"])
def test_misplaced_certainty_gets_its_own_rate(kind, flipped, rng):
    others = rng.choice([0.6, 0.8, 0.9, 0.95, 0.99], 4000) if kind == "steps" else 1 - rng.beta(0.3, 5, 4000) - 1e-12
    p, y = stated_confidences(rng, 4000, others)
    asked, expected = np.array([1, 0.99, 0.6]), np.array([0.8, 0.99, 0.6])
    if flipped:
        p, y, asked, expected = 1 - p, ~y, 1 - asked, 1 - expected
    from_rows = hc.AutoCalibrator(seed=0).fit(p, y)
    in_percent = hc.AutoCalibrator(scale="percent", seed=0).fit(100 * p, y)
    from_summary = hc.AutoCalibrator(seed=0).fit_summary(hc.Summary().update(y, p))
    for found in (from_rows.predict(asked), in_percent.predict(100 * asked)):
        assert found == pytest.approx(expected, abs=0.03)
    # A summary's last bin may hold scores that are only nearly 1 too.
    assert from_summary.predict(asked)[0] == pytest.approx(expected[0], abs=0.03 if kind == "steps" else 0.1)
    assert "exactly" in from_rows.reason_
    assert from_rows.losses_["leave it alone"] > 1 > from_rows.losses_["Platt"]
    query = f"SELECT {hc.to_sql(from_rows, 'p')} FROM (SELECT unnest(?) AS p)"
    np.testing.assert_allclose(np.ravel(duckdb.execute(query, [asked]).fetchall()), from_rows.predict(asked))


def test_certainty_that_is_borne_out_stays_on_the_curve(rng):
    p = np.where(rng.random(4000) < 0.25, 1.0, rng.random(4000))
    assert not hc.AutoCalibrator(seed=0).fit(p, rng.random(4000) < p).ends_
