import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from sklearn.utils.estimator_checks import parametrize_with_checks

from isoline.sklearn import OutlierDetector


def normal(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 3))


@parametrize_with_checks([OutlierDetector()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("is_sorted", [False, True])
def test_new_rows_are_ranked_by_density_and_flagged_at_the_asked_rate(is_sorted):
    train, new = normal(20_000), normal(20_000, seed=1)
    model = OutlierDetector(0.01).fit(train[np.argsort(train[:, 0])] if is_sorted else train)
    assert 0.005 < np.mean(model.predict(new) < 0) < 0.02
    assert spearmanr(model.score_samples(new), -(new**2).sum(axis=1)).statistic > 0.9


def test_a_known_share_of_outliers_is_found_in_the_training_rows():
    X = normal(5000)
    X[:100] = np.random.default_rng(1).uniform(6, 20, (100, 3))
    assert np.mean(OutlierDetector(contamination=0.02).fit_predict(X)[:100] < 0) > 0.95


def test_scores_are_those_of_the_wrapped_detector_one_row_at_a_time():
    model, new = OutlierDetector().fit(normal(1000)), 2 * normal(20, seed=1)
    new[3, 1] = np.nan
    expected = [-model.detector_.score_one(dict(enumerate(row))) for row in new]
    assert model.score_samples(new) == pytest.approx(expected, abs=1e-5)


def test_other_columns_are_refused():
    model = OutlierDetector().fit(pd.DataFrame(normal(200), columns=[*"abc"]))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(pd.DataFrame(normal(5), columns=[*"xyz"]))
