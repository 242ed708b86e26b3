import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import hedgecast as hc
from hedgecast.calibrate.sklearn import CalibratedClassifier, scorer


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


def test_a_positive_label_that_scikit_learn_puts_first_is_warned_of():
    with pytest.warns(UserWarning, match="second column"):
        hc.brier_score(["fraud", "ok"], [[0.9, 0.1], [0.2, 0.8]], pos_label="fraud")
