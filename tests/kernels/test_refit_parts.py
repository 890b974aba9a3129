"""The compiled parts of a refit, each against a plain NumPy twin."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from isoline.kernels.detector.calibration import calibrate
from isoline.kernels.detector.level_set import leave_out
from isoline.kernels.sampling.reservoir import representatives, thin
from isoline.kernels.sampling.scaling import column_shapes
from isoline.kernels.svm.bandwidth import pair_distances
from isoline.kernels.svm.gaussian import as_centres, mutual_sums
from tests.streams import normal

quick = settings(max_examples=40, deadline=None, derandomize=True, database=None)
seeds = st.integers(0, 2**31)


@quick
@given(seeds, st.integers(1, 200), st.integers(1, 300))
def test_the_threshold_of_thinning_is_the_one_that_fills_the_reservoir(seed, capacity, extra):
    rng = np.random.default_rng(seed)
    weights, importance = rng.pareto(0.7, (2, capacity + extra)) + 0.01
    _, threshold = thin(weights, importance, capacity, rng.random())
    assert np.minimum(weights * importance / threshold, 1).sum() == pytest.approx(capacity)


@quick
@given(seeds, st.integers(1, 100), st.integers(1, 300))
def test_representatives_come_in_proportion_to_weight(seed, rows, count):
    rng = np.random.default_rng(seed)
    weights = np.r_[0, rng.pareto(1, rows) * (rng.random(rows) < 0.7), 1, 0]
    picked = np.bincount(representatives(weights, count), minlength=len(weights))
    assert np.abs(picked - count * weights / weights.sum()).max() < 1
    assert not picked[weights == 0].any()


def naive_mode_spread(column, depth):
    edges = np.sort(column)[len(column) * np.arange(1, 20) // 20]
    widths = np.diff(edges)
    left, right = np.minimum.accumulate(widths), np.minimum.accumulate(widths[::-1])[::-1]
    excess = widths - depth * np.maximum(left, right)
    dip = excess.argmax()
    mass = 0.075 + 0.05 * dip
    spread = 0.7 * (mass**2 * left[dip] + (1 - mass) ** 2 * right[dip]) / 0.05
    return spread if len(column) >= 200 and widths.min() > 0 and excess[dip] > 0 else np.inf


@quick
@given(seeds, st.integers(10, 600), st.floats(0, 12), st.integers(1, 5))
def test_column_shapes_match_quantiles_of_the_present_values(seed, rows, gap, columns):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns)) + gap * (rng.random((rows, columns)) < rng.random(columns))
    X[4:][rng.random((rows - 4, columns)) < 0.1] = np.nan
    low, lower, median, upper, high = np.nanquantile(X, [0.1, 0.25, 0.5, 0.75, 0.9], axis=0)
    centre, scale, spread = column_shapes(X)
    assert centre == pytest.approx(median)
    assert scale == pytest.approx(np.maximum((upper - lower) / 1.349, (high - low) / 2.563 / 2))
    depth = np.clip(2 * columns - 1, 3, 7)
    assert spread == pytest.approx([naive_mode_spread(each[each == each], depth) for each in X.T])


def test_two_modes_show_their_own_spread_and_a_flag_shows_none():
    far = np.arange(512) % 2
    _, scale, spread = column_shapes(np.c_[normal(512, 1)[:, 0] + 20 * far, far])
    assert scale[0] > 10 and 0.5 < spread[0] < 2
    assert spread[1] == np.inf


@quick
@given(seeds, st.integers(1, 100), st.integers(1, 4))
def test_pair_distances_leave_out_repeats(seed, count, features):
    points = normal(count, features, seed).round().astype(np.float32)
    naive = np.linalg.norm([points - np.roll(points, count // parts, axis=0) for parts in (2, 3)], axis=2)
    assert pair_distances(points) == pytest.approx(np.sort(naive[naive > 0]) if naive.any() else [1])


@quick
@given(seeds, st.integers(1, 400), st.integers(1, 9))
def test_mutual_sums_count_each_pair_for_both_of_its_points(seed, count, features):
    points, coefficients = (0.5 * normal(count, features, seed)).astype(np.float32), normal(1, count, seed)[0]
    sums = mutual_sums(points, as_centres(points), coefficients, np.arange(count))
    naive = (2 ** -cdist(points, points, "sqeuclidean") - np.eye(count)) @ coefficients
    assert sums[:count] == pytest.approx(naive, abs=1e-4)


@quick
@given(seeds, st.integers(2, 300), st.integers(0, 40), st.sampled_from([0.5, 30]))
def test_a_row_is_left_out_with_its_neighbours_however_far_the_rest(seed, count, reach, spread):
    rng = np.random.default_rng(seed)
    points, index = (spread * normal(count, 3, seed)).astype(np.float32), rng.integers(1, 9, count).cumsum()
    coefficients = np.r_[1, rng.random(count - 1) * (rng.random(count - 1) < 0.8)]
    found = leave_out(
        points.astype(float), np.arange(3), points, coefficients, index.searchsorted(index - reach)
    )
    counted = coefficients * (np.abs(index - index[:, None]) > reach)
    counted[~counted.any(axis=1)] = coefficients
    naive = logsumexp(-np.log(2) * cdist(points, points, "sqeuclidean"), b=counted, axis=1) / np.log(2)
    assert found == pytest.approx(naive, rel=1e-5, abs=1e-4)


def naive_spacing(descending, weights):
    gaps = -np.diff(descending[:17])
    return 1.6 * np.sort(gaps * weights.cumsum()[: len(gaps)])[:-3].sum() / 13


def naive_slope(severity, weights, near, far):
    low, high = np.interp(np.array([near, far]) * weights.sum(), weights.cumsum(), severity)
    return (high - low) / np.log(near / far)


def naive_scale(severity, weights, dimension):
    floor = 0.07 + 0.35 / dimension + 8 / weights.sum()
    return max(naive_slope(severity, weights, 0.1, 0.02), naive_spacing(severity, weights), floor)


def naive_calibration(values, weights, points, contamination):
    order = values.argsort()
    severity = np.log1p((values.max() - values[order]) * np.log(2))
    weights, radii = weights[order], np.linalg.norm(points[order], axis=1) * np.sqrt(np.log(2))
    above, total, scale = weights.cumsum(), weights.sum(), naive_scale(severity, weights, points.shape[1])
    local, share = min(scale, 0.85), min(1.5 * contamination, 0.5)
    if contamination:
        local = min(local, naive_slope(severity, weights, 1.8 * share, share))
    gaps, allowance = -np.diff(severity), max(min(12, total / 20, 2e5 / total), share * total)
    among_many = (share > 0) & (gaps * np.arange(1, len(order)) > 10 * local)
    apart = np.where(gaps > 2 * local, gaps * above[:-1] > 3.5 * local, among_many)
    apart &= (above[:-1] <= allowance) & (gaps > 0.3)
    gross = np.flatnonzero(apart).max(initial=-1) + 1
    standing = np.zeros(len(order))
    standing[order[gross:]] = above[gross:] / total
    severity, weights, radii = severity[gross:], weights[gross:], radii[gross:]
    scale = naive_scale(severity, weights, points.shape[1]) if contamination else scale
    ranks = (weights.cumsum() - (weights - 1) / 2) / (weights.sum() + 1)
    scores = -np.log10(ranks[0]) * np.linspace(0, 1, 48) ** 1.5
    knots = np.interp(10**-scores, ranks, severity) + 1e-4
    inward = np.argsort(-radii)
    length = max(np.exp(knots[-1] / 2), 2 / scale * naive_spacing(radii[inward], weights[inward]))
    return np.array([knots, scores]), scale * np.log(10), length, standing


@quick
@given(seeds, st.integers(8, 500), st.integers(0, 6), st.sampled_from([0, 0.1]))
def test_the_calibration_matches_its_twin(seed, count, faults, contamination):
    rng = np.random.default_rng(seed)
    points, weights = rng.standard_t(2, (count, 2)).astype(np.float32), rng.uniform(0.5, 3, count)
    values = -rng.exponential(2, count) - 1e4 * (np.arange(count) < faults)
    calibration, standing = calibrate(values, weights, points, contamination)
    knots, decade, length, naive_standing = naive_calibration(values, weights, points, contamination)
    assert calibration.knots == pytest.approx(knots)
    assert calibration[1:] == pytest.approx((values.max(), decade, length), rel=1e-4)
    assert standing == pytest.approx(naive_standing)
