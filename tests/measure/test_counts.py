"""Counts against the same rows written out, for every function that takes them."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import hedgecast as hc
from hedgecast.results import jsonable

pytestmark = pytest.mark.filterwarnings("ignore:too few")
CREW = hc.Decision.from_costs({"no reserve": [0, 4], "reserve": [1, 1]})
BY_ROW = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]})
MEASURES = [
    hc.auc,
    hc.brier_score,
    hc.calibration_error,
    hc.cost_curve,
    hc.decompose,
    hc.log_loss,
    hc.ranked_probability_score,
    hc.roc_curve,
    hc.skill_score,
    hc.smooth_calibration_error,
    CREW.review,
    CREW.swap_regret,
]
WITH_DEPENDENCE = [
    hc.audit,
    hc.calibration_error_bound,
    hc.calibration_slope,
    hc.calibration_test,
    hc.reliability_curve,
]
CALIBRATORS = [
    hc.Isotonic(),
    hc.Platt(),
    hc.Beta(),
    hc.Histogram(bins=4),
    hc.VennAbers(),
    hc.Temperature(bias=True),
    hc.BaseRate(new=0.1),
]


class Log:
    """Rows of counts, of which some have no trials, no yeses or no noes."""

    def __init__(self, rows=400, most=30, seed=0, power=1.15):
        rng = np.random.default_rng(seed)
        self.trials = rng.integers(0, most, rows)
        p = rng.uniform(0.02, 0.98, rows).round(2)
        self.yeses = rng.binomial(self.trials, p**power)
        self.columns = {
            "p": p,
            "other": np.sqrt(p),
            "sample_weight": rng.choice([0, 0.5, 3], rows, p=[0.05, 0.5, 0.45]),
            "groups": rng.choice(["a", "b", "c"], rows),
            "clusters": rng.integers(40, size=rows),
            "times": np.datetime64("2025-01-01T00") + rng.integers(24 * 90, size=rows),
            "amount": rng.lognormal(3, 1, rows),
        }

    def both(self, work):
        """What `work(y, columns)` gives for the counts, and for a row for each trial."""
        rows = np.repeat(np.arange(len(self.trials)), self.trials)
        place_in_row = np.arange(len(rows)) - (np.cumsum(self.trials) - self.trials)[rows]
        written_out = (place_in_row < self.yeses[rows]).astype(int), {k: v[rows] for k, v in self.columns.items()}
        return work(hc.counts(self.yeses, of=self.trials), self.columns), work(*written_out)


def assert_alike(found, expected, where="it"):
    found, expected = jsonable(found), jsonable(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for name in expected:
            assert_alike(found[name], expected[name], f"{where}.{name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), where
        for place, pair in enumerate(zip(found, expected, strict=True)):
            assert_alike(*pair, f"{where}[{place}]")
    else:
        assert found == (pytest.approx(expected, rel=1e-6, abs=1e-9) if isinstance(expected, float) else expected), (
            where
        )


def only(columns, *names):
    return {name: columns[name] for name in names}


@pytest.mark.parametrize("extra", [(), ("sample_weight",)], ids=str)
@pytest.mark.parametrize("measure", MEASURES + WITH_DEPENDENCE, ids=lambda each: each.__name__)
def test_every_measure(measure, extra):
    for log in (Log(), Log(rows=12, most=9)):
        assert_alike(*log.both(lambda y, c: measure(y, c["p"], **only(c, *extra))))


@pytest.mark.parametrize("extra", [("clusters",), ("times",), ("clusters", "times", "sample_weight")], ids=str)
@pytest.mark.parametrize("measure", WITH_DEPENDENCE, ids=lambda each: each.__name__)
def test_every_measure_with_rows_that_move_together(measure, extra):
    assert_alike(*Log().both(lambda y, c: measure(y, c["p"], **only(c, *extra))))


def test_the_other_options():
    def work(y, c):
        data = only(c, "amount")
        return [
            hc.calibration_error(y, c["p"], norm="l2", debias=True),
            hc.skill_score(y, c["p"], c["other"]),
            hc.brier_score(y, np.column_stack((100 - 100 * c["p"], 100 * c["p"])), scale="percent"),
            BY_ROW.review(y, c["p"], data=data, sample_weight=c["sample_weight"]),
            hc.audit(y, c["p"], reference=c["other"], decision=BY_ROW, data=data, **only(c, "groups", "times")),
            hc.audit(y, c["p"], decision=CREW, features=only(c, "groups", "amount"), clusters=c["clusters"]),
        ]

    assert_alike(*Log().both(work))


@pytest.mark.parametrize("extra", [(), ("sample_weight", "groups", "clusters", "times")], ids=str)
def test_a_summary_in_pieces(extra):
    def work(y, c):
        halves = slice(len(y) // 2), slice(len(y) // 2, None)
        total = sum(hc.Summary().update(y[rows], c["p"][rows], **{k: c[k][rows] for k in extra}) for rows in halves)
        return total.rows, total.audit(), hc.Platt().fit_summary(total).predict([0.1, 0.9])

    assert_alike(*Log().both(work))


@pytest.mark.parametrize("extra", [(), ("times", "groups")], ids=str)
def test_a_monitor_of_batches(extra):
    def work(y, c):
        monitor = hc.Monitor()
        for _ in range(1 if extra else 60):
            monitor.update_batch(y, c["p"], **only(c, *extra))
        return monitor.e_value, monitor.rows, monitor.batches, monitor.alarm_row, monitor.since, monitor.gap

    found, expected = Log(power=2).both(work)
    assert_alike(found, expected)
    assert found[3] is not None


@pytest.mark.parametrize("extra", [(), ("sample_weight", "clusters")], ids=str)
@pytest.mark.parametrize("calibrator", CALIBRATORS, ids=repr)
def test_every_calibrator(calibrator, extra):
    def work(y, c):
        fitted = calibrator.unfitted().fit(c["p"], y, **only(c, *extra))
        return getattr(fitted, "predict_interval", fitted.predict)(np.linspace(0.01, 0.99, 9))

    assert_alike(*Log().both(work))
    if not isinstance(calibrator, hc.BaseRate):  # It refuses a log with no yes.
        assert_alike(*Log(rows=3, most=3, seed=4, power=50).both(work))


@pytest.mark.parametrize("units", ["clusters", "times"])
def test_what_cuts_the_rows_into_folds_by_their_units(units):
    def work(y, c):
        auto = hc.AutoCalibrator(seed=0).fit(c["p"], y, **only(c, units))
        models = {"first": c["p"], "other": c["other"]}
        return auto.losses_, auto.reason_, hc.compare(y, models, decision=CREW, seed=0, **only(c, units, "groups"))

    assert_alike(*Log().both(work))


def test_a_comparison_of_independent_trials():
    assert_alike(*Log().both(lambda y, c: hc.compare(y, only(c, "p", "other"), **only(c, "groups", "sample_weight"))))
    found, expected = Log().both(
        lambda y, c: hc.compare(y, only(c, "p", "other"), decision=BY_ROW, data=only(c, "amount"), groups=c["groups"])
    )
    by_name = [{each.name: each for each in result.models} for result in (found, expected)]
    for name in ("p", "other"):
        assert (by_name[0][name].cost, by_name[0][name].rows) == pytest.approx(
            (by_name[1][name].cost, by_name[1][name].rows)
        )
        assert by_name[0][name].calibrated_cost == pytest.approx(by_name[1][name].calibrated_cost, rel=0.02)
    assert sorted(part.rows for part in found.groups) == sorted(part.rows for part in expected.groups)


def test_folds_of_a_few_large_counts_choose_as_those_of_their_rows_would(rng):
    grades = np.linspace(0.05, 0.5, 8)

    def choices(rates):
        outcomes = (hc.counts(rng.binomial(3000, rates), of=3000) for _ in range(20))
        return [hc.AutoCalibrator(seed=0).fit(grades, y).chosen_ for y in outcomes]

    assert choices(grades).count(None) >= 17
    assert None not in choices(grades * 1.2)


def test_a_faulty_segment_is_found_and_mended_from_a_dozen_rows(rng):
    segment = np.repeat(["north", "south", "west"], 4)
    p = np.tile([0.1, 0.2, 0.3, 0.4], 3)
    rates = np.where(segment == "west", p + 0.1, p)
    y = hc.counts(rng.binomial(20_000, rates), of=20_000)
    features = {"segment": segment}
    found = hc.audit(y, p, features=features).worst_slice
    assert (dataclasses.astuple(found.conditions[0]), found.p_value < 1e-6) == (("segment", "is", "west"), True)
    assert found.rows == pytest.approx(40_000, rel=0.02)
    mended = hc.Multicalibrator(seed=0).fit(p, y, features=features).predict(p, features=features)
    assert mended == pytest.approx(rates, abs=0.015)


def test_a_trillion_trials_cost_what_their_rows_do():
    found = hc.audit(hc.counts([10**9, 10**10], of=10**12), [0.001, 0.01])
    assert (found.rows, found.conclusion) == (2 * 10**12, "within tolerance")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hc.counts([3], of=[2]), "more than its row's trials"),
        (lambda: hc.counts([0.03], of=100), "for a rate, multiply"),
        (lambda: hc.counts([1, 2], of=[5]), "lengths differ"),
        (lambda: hc.brier_score(hc.counts([0], of=0), [0.5]), "no trials"),
        (lambda: hc.brier_score(hc.counts([1], of=2), [[0.5, 0.3, 0.2]]), "one class at a time"),
        (lambda: hc.brier_score(hc.counts([1], of=2), [0.5], pos_label=1), "no pos_label"),
        (lambda: hc.brier_score(hc.counts(pd.Series([1, 2]), of=3), pd.Series([0.5, 0.6], [1, 0])), "differ"),
        (lambda: hc.Recalibrator().replay([0.5], hc.counts([1], of=2)), "a row for each trial"),
        (lambda: hc.backtest(hc.Recalibrator(), [0.5], hc.counts([1], of=2)), "a row for each trial"),
        (lambda: hc.Monitor().update(hc.counts([1], of=2), [0.5]), "a row for each trial"),
        (lambda: CREW.review(hc.counts([1], of=2), [0.5], capacity={"reserve": 1}), "weights or counts"),
        (lambda: hc.compare(hc.counts([1], of=2), {"a": [0.5]}, delay=1), "as a length of time"),
    ],
)
def test_what_counts_cannot_do_is_refused(call, message):
    with pytest.raises(hc.InputError, match=message):
        call()
