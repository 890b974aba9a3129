"""The drift test's sums, each against a naive NumPy version."""

import numpy as np
import pytest
from numpy.random import default_rng
from scipy import stats

from benchmarks.drift_streams import autoregressive, gaussian_l2, usual
from isoline import L2Drift
from isoline.kernels.drift import layout, null, runs, tails
from isoline.kernels.drift.basis import smoothing
from isoline.kernels.drift.frequencies import frequencies
from isoline.kernels.drift.probes import CLUSTER, PER_FEATURE
from isoline.models.drift.categories import compare_shares, tally_of


def naive_probes(rows, fitted):
    """The scaled rows, and all probes but the last, which follows the outliers."""
    rows = rows[:, fitted["columns"][0]]
    (centre, inverse, limit), pairs, terms = fitted["scaling"], fitted["pairs"], fitted["pair_terms"]
    z = np.nan_to_num((rows - centre) * inverse)
    a, b = z[:, pairs[:, 0]], z[:, pairs[:, 1]]
    own = [np.clip(z, -limit, limit), np.sin(z), np.cos(z), np.cos(2 * z), np.isnan(rows)]
    paired = np.clip(terms[:, 0] * a * b - terms[:, 1] * (a * a + b * b), -1, 1)
    overall = [np.cos(z).mean(axis=1), np.clip(np.abs(z).max(axis=1) - 2.5, 0, 1)]
    return z, np.column_stack([*own, paired, *overall])


def naive_cluster_probe(z, fitted):
    (a, b), d = fitted["pairs"].T, z.shape[1]
    correlation, direction, found = np.eye(d), np.zeros(d), []
    correlation[a, b] = correlation[b, a] = fitted["pair_terms"][:, 2]
    for stride in np.split(np.clip(z, -4, 4), range(4, len(z), 4)):
        variance = max(direction @ correlation @ direction, direction @ direction) + 1e-6
        found += list(np.clip((stride @ direction / np.sqrt(variance) - 2) / 1.5, 0, 1))
        weights = np.clip((((stride**2).sum(axis=1) - d) / np.sqrt(2 * d) - 0.9) / 1.5, 0, 1)
        direction = 0.94 * direction + weights @ stride
    return np.array(found)


@pytest.mark.parametrize("d", [1, 3, 8, 21])
def test_the_tally_matches_a_naive_one(d):
    rng = default_rng(d)
    rows = rng.standard_t(4, (203, d)) * 7 + 100
    rows[:, 1:][rng.random((203, d - 1)) < 0.1] = np.nan
    state = L2Drift().pin(rows).get_state()
    fitted = state["fitted"]
    z, probes = naive_probes(rows, fitted)
    probes = np.column_stack([probes, naive_cluster_probe(z, fitted)])
    assert probes.shape[1] == PER_FEATURE * d + layout.pair_count(d) + CLUSTER + 1

    blocks = np.split(probes, range(16, 203, 16))
    sizes = np.array([[len(block)] for block in blocks])
    means = np.array([block.mean(axis=0) for block in blocks])
    expected = {
        layout.SUMS: probes,
        layout.SQUARES: probes**2,
        layout.CUBES: probes**3,
        layout.STEPS: np.diff(probes, axis=0) ** 2,
        layout.BLOCK_SQUARES: sizes * means**2,
        layout.BLOCK_STEPS: np.diff(means, axis=0) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]),
    }
    for row, terms in expected.items():
        found = fitted["history_moments"][row, : terms.shape[1]]
        np.testing.assert_allclose(found, terms.sum(axis=0), rtol=1e-4, atol=5e-3)
    phases = z @ frequencies(d, 0, layout.frequency_count(d))[:d] / (np.sqrt(2) * state["header"]["sigma"])
    waves = np.cos(phases).sum(axis=0), np.sin(phases).sum(axis=0)
    np.testing.assert_allclose(fitted["history_waves"], waves, atol=5e-3)
    assert fitted["history_counts"][0, layout.WEIGHT] == 203
    assert (fitted["history_bins"].sum(axis=1) == 203).all()
    assert (fitted["history_bins"][:, -1] == np.isnan(rows[:, fitted["columns"][0]]).sum(axis=0)).all()


def test_runs_are_pages_cumulative_sums():
    rng = default_rng(0)
    drift, rows = L2Drift(false_alarm_rate=1e-12).pin(usual(rng, 2000)), usual(rng, 400) + 0.1
    assert drift.update_many(rows) == []
    state = drift.get_state()
    gaps = naive_probes(rows, state["fitted"])[1]
    limits = state["fitted"]["null"][:, : gaps.shape[1]]
    gaps -= limits[null.MEAN]
    for kind, (least, sign) in enumerate((row, sign) for row in (null.SLOW, null.QUICK) for sign in (1, -1)):
        # Page's sum starts again where the sum of all steps so far was lowest.
        walk = np.vstack([0 * gaps[0], (sign * gaps - limits[least]).cumsum(axis=0)[3::4]])
        lengths = 4 * walk[::-1].argmin(axis=0)
        totals = [gaps[len(gaps) - length :, k].sum() for k, length in enumerate(lengths)]
        found = state["open"]["runs"][3 * kind :, : gaps.shape[1]]
        assert (found[runs.LENGTH] == lengths).all()
        np.testing.assert_allclose(found[runs.TOTAL], totals, atol=2e-3)


@pytest.mark.parametrize("d", [1, 2, 8, 16, 32, 128])
def test_frequencies_reproduce_the_distance_between_gaussians(d):
    omega = frequencies(d, 0, layout.frequency_count(d))[:d].T / (np.sqrt(2) * smoothing(d))
    before = np.exp(-(omega**2).sum(axis=1) / 2)
    for shift, variance in (0.5 * np.eye(d)[0], 1.0), (np.ones(d), 1.0), (np.zeros(d), 1.44):
        after = np.exp(1j * omega @ shift) * before**variance
        l2 = np.sqrt((abs(after - before) ** 2).sum() / (before**2 + abs(after) ** 2).sum())
        assert l2 == pytest.approx(gaussian_l2(np.eye(d), variance * np.eye(d), shift), rel=0.06)


def test_the_closed_form_matches_numerical_integration():
    x = np.linspace(-20, 20, 4001)
    p, q = stats.norm.pdf(x, 0, np.hypot(1, 0.5)), stats.norm.pdf(x, 0.7, np.hypot(2, 0.5))
    integrated = np.sqrt(((p - q) ** 2).sum() / (p**2 + q**2).sum())
    assert gaussian_l2(np.eye(1), 4 * np.eye(1), np.array([0.7])) == pytest.approx(integrated)


@pytest.mark.parametrize(
    ("phi", "noise", "expected"), [(0.0, 0.0, 1.0), (0.9, 0.0, 19.0), (0.99, 0.0, 199.0), (0.99, 3.0, 20.8)]
)
def test_the_long_run_variance_is_that_of_the_process(phi, noise, expected):
    rng = default_rng(0)
    rows = autoregressive(rng, 100_000, phi, 1) + noise * rng.normal(size=(100_000, 1))
    found = L2Drift().pin(rows).get_state()["fitted"]["null"]
    assert 0.85 < found[null.LONG_RUN, 0] / found[null.VARIANCE, 0] / expected < 1.5


@pytest.mark.parametrize("freedom", [6, 20, 500])
@pytest.mark.parametrize("p", [1e-2, 1e-4, 1e-7])
def test_normalised_keeps_students_tail(freedom, p):
    deviate = tails.normalised.py_func(stats.t.isf(p / 2, freedom) ** 2, float(freedom))
    assert 0.9 * p < stats.chi2.sf(deviate, 1) < 2 * p


def test_a_faded_reference_keeps_its_means():
    drift = L2Drift(false_alarm_rate=1e-9)
    drift.update_many(usual(default_rng(0), 50_000))
    fitted = drift.get_state()["fitted"]
    assert fitted["history_counts"][0, layout.WEIGHT] == pytest.approx(32 * 512)
    centre, inverse, _ = fitted["scaling"]
    np.testing.assert_allclose(fitted["null"][null.MEAN, :8], -centre * inverse, atol=0.03)


def test_the_test_of_shares_agrees_with_pearsons_on_common_categories():
    rng = default_rng(0)
    known, counts = (tally_of(rng.integers(2, 42, n).astype(float)) for n in (40_000, 8000))
    expected = stats.chi2_contingency([known[2:42], counts[2:42]])
    found = compare_shares(counts, known, 1.0, False)
    assert found.dispersion == pytest.approx(expected.statistic / 40, rel=0.01)
    assert found.p_value == pytest.approx(min(2 * expected.pvalue, 1), rel=0.15)
