import numpy as np
import pytest
from sklearn.svm import OneClassSVM

from isoline.kernels import fit_svm
from isoline.kernels.svm.l2 import l2_distance
from tests.streams import normal


@pytest.mark.parametrize("nu", [0.05, 0.3, 0.6, 0.9])
@pytest.mark.parametrize(
    ("features", "sigma"), [(1, 0.1), (1, 0.2), (2, 0.4), (5, 0.8), (8, 1.2), (32, 1.0), (32, 3.0)]
)
def test_agrees_with_libsvm(features, sigma, nu):
    X = normal(600, features)
    points = np.r_[X, 1.3 * normal(200, features, seed=1)]
    oracle = OneClassSVM(nu=nu, gamma=1 / (2 * sigma**2), tol=1e-7).fit(X)
    expected = oracle.score_samples(points) / oracle.offset_
    assert np.abs(fit_svm(X, sigma=sigma, nu=nu)(points) - expected).max() < 0.005


def test_the_lam_of_a_fit_by_nu_gives_the_same_function():
    X = normal(500, 2)
    by_nu = fit_svm(X, sigma=0.4, nu=0.4)
    assert np.abs(fit_svm(X, sigma=0.4, lam=by_nu.lam)(X) - by_nu(X)).max() < 0.005


def test_a_weight_counts_as_repeats():
    X, repeats = normal(200, 2), np.random.default_rng(0).integers(0, 4, 200)
    weighted = fit_svm(X, sigma=0.5, nu=0.5, sample_weight=repeats)
    assert np.abs(weighted(X) - fit_svm(X.repeat(repeats, axis=0), sigma=0.5, nu=0.5)(X)).max() < 0.005


def test_a_warm_start_ends_at_the_same_function():
    X = normal(500, 3)
    warm = fit_svm(X, sigma=0.5, nu=0.7, warm_start=fit_svm(X, sigma=0.7, nu=0.3))
    assert np.abs(warm(X) - fit_svm(X, sigma=0.5, nu=0.7)(X)).max() < 0.005


def test_an_offset_of_a_billion_changes_nothing():
    X = normal(300, 2)
    far = fit_svm(X + 1e9, sigma=0.5, nu=0.5)
    assert np.abs(far(X + 1e9) - fit_svm(X, sigma=0.5, nu=0.5)(X)).max() < 0.005


def test_the_l2_distance_equals_the_integral():
    f, g = fit_svm(normal(200, 1), sigma=0.3, nu=0.5), fit_svm(normal(300, 1, seed=1) + 1, sigma=0.5, nu=0.8)
    grid = np.linspace(-10, 10, 4001)
    assert l2_distance(f, g) == pytest.approx(np.sqrt(np.trapezoid((f(grid) - g(grid)) ** 2, grid)), rel=1e-3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [[0.0], [np.nan]], "nu": 0.5}, "NaN"),
        ({"X": [[0.0]]}, "either lam or nu"),
        ({"X": [[0.0]], "nu": 2}, "nu must be"),
        ({"X": np.zeros((0, 2)), "nu": 0.5}, "at least one row"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit_svm(sigma=1.0, **arguments)
