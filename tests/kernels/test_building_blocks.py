"""Each fast path against a naive version."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from scipy.stats import iqr, kstest

from isoline.kernels.compile.fastmath import cos_turns, exp2
from isoline.kernels.compile.random import uniforms
from isoline.kernels.detector.calibration import calibrate, log2_value_at, score_of
from isoline.kernels.sampling.reservoir import thin
from isoline.kernels.sampling.scaling import centre_and_scale, strong_correlation, whitening
from isoline.kernels.svm.fourier import estimate, fit_series, frequencies_for
from isoline.kernels.svm.gaussian import as_centres, fill_exponents, log2_sum
from isoline.kernels.svm.l2 import relative_change
from tests.streams import mixture, normal

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**31)


@quick
@given(st.floats(-100, 100, width=32))
def test_polynomials_match_the_library(x):
    assert exp2(np.float32(x)) == pytest.approx(2.0**x, rel=5e-7)
    assert cos_turns(np.float32(x)) == pytest.approx(np.cos(2 * np.pi * x), abs=2e-6)


@quick
@given(seeds, st.integers(1, 11), st.integers(1, 200), st.sampled_from([0, 3, 30, 3000]))
def test_log_sums_hold_far_below_the_smallest_float(seed, features, count, distance):
    points = normal(count + 1, features, seed).astype(np.float32)
    point, points = points[0] + np.float32(distance), points[1:]
    coefficients = np.random.default_rng(seed).uniform(1e-6, 1, count)
    centres = as_centres(points, coefficients)
    scratch = np.empty_like(centres[0])
    fill_exponents(point, centres, scratch)
    naive = logsumexp(-np.log(2) * cdist([point], points, "sqeuclidean")[0], b=coefficients) / np.log(2)
    assert log2_sum(scratch, len(scratch)) == pytest.approx(naive, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize("sample", [0.6 * normal(800, 8), mixture(800), 0.2 * normal(800, 30)])
def test_the_fourier_series_rarely_exceeds_its_error_bound(sample):
    points, coefficients = sample.astype(np.float32), np.full(len(sample), 0.5)
    series, bound = fit_series(points, coefficients, frequencies_for(0, points.shape[1], 256))
    probes = np.r_[points, 1.5 * points, 3 * points[:, ::-1], points + 20]
    exact = 2 ** -cdist(probes, points, "sqeuclidean") @ coefficients
    errors = np.array([estimate(probe, series, np.empty(256, np.float32)) for probe in probes]) - exact
    assert (errors > bound).mean() <= 0.001
    assert bound < exact.max()


@quick
@given(seeds, st.integers(1, 300), st.integers(1, 100))
def test_thinning_fills_the_reservoir_and_no_more(seed, count, capacity):
    rng = np.random.default_rng(seed)
    weights, importance = rng.pareto(1, count) + 0.01, rng.pareto(1, count) + 1
    thinned, _ = thin(weights, importance, capacity, rng.random())
    assert np.count_nonzero(thinned) == min(count, capacity)
    assert (thinned >= weights)[thinned > 0].all()


def test_thinning_keeps_each_weight_on_average():
    rng = np.random.default_rng(0)
    weights, importance = rng.uniform(1, 5, 60), rng.uniform(1, 10, 60)
    draws = (np.arange(2000) + 0.5) / 2000
    assert np.mean([thin(weights, importance, 20, draw)[0] for draw in draws], axis=0) == pytest.approx(
        weights, rel=0.02
    )


def test_draws_are_uniform_and_streams_differ():
    assert kstest(uniforms(0, 0, 20_000), "uniform").pvalue > 0.01
    assert abs(np.corrcoef(uniforms(0, 0, 20_000), uniforms(0, 1, 20_000))[0, 1]) < 0.03


def test_scaling_skips_gaps_and_gives_every_column_a_scale():
    X = np.c_[normal(500, 1), np.full(500, 7.0), np.full(500, np.nan), np.arange(500) < 5]
    X[::7, 0] = np.nan
    centre, scale = centre_and_scale(X)
    assert (centre[0], scale[0]) == pytest.approx(
        (np.nanmedian(X[:, 0]), iqr(X[:, 0], nan_policy="omit") / 1.349)
    )
    assert centre[1:].tolist() == [7, 0, 0]
    assert 0 < scale[1] < 1e-3
    assert 0.2 < scale[3] < 0.4


def test_whitening_undoes_a_strong_correlation_and_ignores_chance_ones():
    X = normal(2000, 3)
    assert strong_correlation(X) is None
    assert whitening(strong_correlation(normal(64, 32)), 64)[0].size == 0
    X[:, 1] = 0.95 * X[:, 0] + np.sqrt(1 - 0.95**2) * X[:, 1]
    matrix, log_determinant = whitening(strong_correlation(X), 2000)
    assert np.linalg.eigvalsh(np.cov((X @ matrix).T))[0] > 0.8
    assert log_determinant == pytest.approx(np.linalg.slogdet(matrix)[1])


def test_p_values_are_the_weight_below():
    rng = np.random.default_rng(0)
    values, weights = -rng.exponential(3, 5000), rng.integers(1, 4, 5000).astype(float)
    calibration, _ = calibrate(values, weights, normal(5000).astype(np.float32), 0.0)
    for value in np.quantile(values, [0.005, 0.05, 0.5]):
        score = score_of(value, calibration)
        assert 10**-score == pytest.approx(weights[values <= value].sum() / weights.sum(), rel=0.1)
        assert log2_value_at(score, calibration) == pytest.approx(value, rel=1e-6)
    assert log2_value_at(score_of(-1e3, calibration), calibration) == pytest.approx(-1e3)
    assert score_of(-1e9, calibration) > score_of(-1e3, calibration) > 4


def test_the_relative_change_leaves_out_self_pairs():
    points = np.r_[normal(100, 3), normal(90, 3, seed=1) + 1].astype(np.float32)
    old, new = np.r_[np.full(100, 1 / 100), np.zeros(90)], np.r_[np.zeros(100), np.full(90, 1 / 90)]
    kernel = 2 ** (-cdist(points, points, "sqeuclidean") / 2) - np.eye(190)
    naive = np.sqrt((old - new) @ kernel @ (old - new) / (old @ kernel @ old + new @ kernel @ new))
    assert relative_change(points, 3 * old, new) == pytest.approx(naive, rel=1e-4)
