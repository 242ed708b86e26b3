import numpy as np
import pytest
from sklearn import config_context
from sklearn import model_selection as selection
from sklearn.datasets import make_classification
from sklearn.ensemble import VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import hedgecast as hc
from hedgecast.calibrate.sklearn import CalibratedClassifier, scorer


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([CalibratedClassifier(), CalibratedClassifier(calibrator=hc.Platt())])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.fixture(params=[2, 3])
def data(request):
    X, y = make_classification(3000, n_informative=4, n_redundant=12, n_classes=request.param, random_state=0)
    return X, np.array(["c", "a", "b"])[y]


def test_a_prefit_classifier_improves_and_survives_a_search(data):
    X, y = data
    model = GaussianNB().fit(X[:1000], y[:1000])
    grid = {"calibrator": [hc.Platt(), hc.Isotonic()]}
    search = GridSearchCV(
        CalibratedClassifier(model, cv="prefit"), grid, scoring=scorer(hc.brier_score), error_score="raise"
    )
    best = search.fit(X[1000:2000], y[1000:2000]).best_estimator_
    score = scorer(hc.calibration_error, bins=10)
    assert best.estimator_ is model
    assert score(model, X[2000:], y[2000:]) < score(best, X[2000:], y[2000:]) < 0


def test_bare_scores_in_a_pipeline(data):
    X, y = data
    pipeline = make_pipeline(StandardScaler(), CalibratedClassifier(LinearSVC(), calibrator=hc.Histogram()))
    grid = {"calibratedclassifier__calibrator__bins": [1, 10]}
    search = GridSearchCV(pipeline, grid, scoring=scorer(hc.auc), cv=3, error_score="raise").fit(X, y)
    assert search.best_params_ == {"calibratedclassifier__calibrator__bins": 10}
    np.testing.assert_allclose(search.predict_proba(X).sum(axis=1), 1)


def test_a_positive_label_that_scikit_learn_puts_first_is_refused():
    with pytest.raises(hc.InputError, match="only the column for .fraud"):
        hc.brier_score(["fraud", "ok"], [[0.9, 0.1], [0.2, 0.8]], pos_label="fraud")


@pytest.mark.parametrize(
    "cv",
    [
        selection.TimeSeriesSplit(3),
        selection.RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0),
        selection.ShuffleSplit(3, test_size=0.4, random_state=0),
        selection.GroupKFold(3),
        selection.GroupShuffleSplit(3, test_size=0.4, random_state=0),
        selection.LeavePGroupsOut(2),
        selection.PredefinedSplit(np.arange(2000) % 3 - 1),
    ],
    ids=lambda cv: type(cv).__name__,
)
def test_every_kind_of_splitter_calibrates(data, cv):
    X, y = data
    groups = np.arange(2000) % 5 if "Group" in type(cv).__name__ else None
    model = CalibratedClassifier(GaussianNB(), cv=cv).fit(X[:2000], y[:2000], groups=groups)
    score = scorer(hc.log_loss)
    assert score(model, X[2000:], y[2000:]) > score(model.estimator_, X[2000:], y[2000:])


def test_a_splitter_with_too_many_splits_is_refused_at_once(data):
    with pytest.raises(hc.InputError, match="fewer"):
        CalibratedClassifier(GaussianNB(), cv=selection.LeavePOut(2)).fit(*data)


def test_metadata_is_routed(data, rng):
    X, y = data
    weights, groups = rng.random(len(y)), np.arange(len(y)) % 9
    model = CalibratedClassifier(GaussianNB(), calibrator=hc.Platt(), cv=selection.GroupKFold(3))
    expected = model.fit(X, y, weights, groups).predict_proba(X)
    with config_context(enable_metadata_routing=True):
        model.estimator.set_fit_request(sample_weight=True)
        search = GridSearchCV(
            model, {}, scoring=scorer(hc.brier_score), cv=selection.GroupKFold(2), error_score="raise"
        )
        found = search.fit(X, y, sample_weight=weights, groups=groups).predict_proba(X)
    np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("yes", ["churn", "stay"])
def test_a_scorer_takes_a_positive_label_and_weights(yes, rng):
    X, y = make_classification(300, random_state=0)
    y, weights = np.array(["churn", "stay"])[y], rng.random(300)
    model = GaussianNB().fit(X, y)
    expected = -np.average((model.predict_proba(X)[:, 0] - (y == "churn")) ** 2, weights=weights)
    assert scorer(hc.brier_score, pos_label=yes)(model, X, y, sample_weight=weights) == pytest.approx(expected)


@pytest.mark.parametrize("n_classes", [3, 4])
def test_one_against_one_scores_are_read_as_such(n_classes):
    X, y = make_classification(400, n_informative=4, n_classes=n_classes, random_state=0)
    pairs, each = (
        CalibratedClassifier(make_pipeline(StandardScaler(), SVC(decision_function_shape=shape))).fit(X, y)
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(pairs.predict_proba(X), each.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("kind", ["vote", "search", "routed default"])
def test_weights_reach_a_classifier_that_hands_them_on(kind, rng):
    plain = LogisticRegression()
    inner = {"vote": VotingClassifier([("a", plain)], voting="soft"), "search": GridSearchCV(plain, {"C": [1]})}
    X, y = rng.normal(size=(300, 2)), np.arange(300) % 2
    with config_context(enable_metadata_routing=kind not in inner):
        model = CalibratedClassifier(inner.get(kind)).fit(X, y, sample_weight=1 + 3 * y)
    assert model.estimator_.predict_proba(X)[:, 1].mean() == pytest.approx(0.8, abs=0.02)
