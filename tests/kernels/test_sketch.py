import numpy as np
import pytest
from numpy.random import default_rng
from scipy import stats

from benchmarks.drift_streams import autoregressive, gaussian_l2, usual
from isoline.kernels.drift import null as sketch_null
from isoline.kernels.drift import sketch
from isoline.kernels.drift.basis import frequencies, smoothing
from isoline.models.drift.reference import Reference


def learned(rows, window=512):
    reference = Reference.scaled_to(rows, [f"{j:03}" for j in range(rows.shape[1])], 0)
    for start in range(0, len(rows), window):
        reference.add(rows[start : start + window])
        reference.absorb(1e9)
    return reference


def naive_probes(z, pairs, terms):
    a, b = z[:, pairs[:, 0]], z[:, pairs[:, 1]]
    paired = np.clip(terms[:, 0] * a * b - terms[:, 1] * (a * a + b * b), -1, 1)
    overall = [np.cos(z).mean(axis=1), np.clip(np.abs(z).max(axis=1) - 2.5, 0, 1)]
    return np.column_stack([np.clip(z, -100, 100), np.sin(z), np.cos(z), np.cos(2 * z), paired, *overall])


@pytest.mark.parametrize("d", [1, 3, 8, 21])
def test_the_tally_matches_a_naive_one(d):
    rng = default_rng(d)
    rows = rng.standard_t(4, (203, d)) * 7 + 100
    rows[:, 1:][rng.random((203, d - 1)) < 0.1] = np.nan
    reference = Reference.scaled_to(rows, [f"{j:03}" for j in range(d)], 0)
    reference.add(rows)
    basis, tally = reference.fitted_state(), reference.open_state()["tally"]

    z = np.nan_to_num((rows - basis["scaling"][0]) * basis["scaling"][1])
    phases = z @ frequencies(d, 0)[:d] / (np.sqrt(2) * basis["sigma"])
    probes = naive_probes(z, basis["pairs"], basis["pair_terms"])
    blocks = np.split(probes, range(16, 203, 16))
    sizes = np.array([[len(block)] for block in blocks])
    means = np.array([block.mean(axis=0) for block in blocks])
    expected = {
        sketch.COSINES: np.cos(phases),
        sketch.SINES: np.sin(phases),
        sketch.SUMS: probes,
        sketch.SQUARES: probes**2,
        sketch.CUBES: probes**3,
        sketch.STEPS: np.diff(probes, axis=0) ** 2,
        sketch.BLOCK_SQUARES: sizes * means**2,
        sketch.BLOCK_STEPS: np.diff(means, axis=0) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]),
    }
    for row, terms in expected.items():
        np.testing.assert_allclose(tally[row, : terms.shape[1]], terms.sum(axis=0), rtol=1e-4, atol=5e-3)
    assert tally[sketch.COUNTS, sketch.WEIGHT] == 203


@pytest.mark.parametrize("d", [1, 2, 8, 16, 32, 128])
def test_frequencies_reproduce_the_distance_between_gaussians(d):
    omega = frequencies(d, 0)[:d].T / (np.sqrt(2) * smoothing(d))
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
    null = learned(autoregressive(rng, 100_000, phi, 1) + noise * rng.normal(size=(100_000, 1)))._null
    assert 0.85 < null[sketch_null.LONG_RUN, 0] / null[sketch_null.VARIANCE, 0] / expected < 1.5


@pytest.mark.parametrize("freedom", [6, 20, 500])
@pytest.mark.parametrize("p", [1e-2, 1e-4, 1e-7])
def test_normalised_keeps_students_tail(freedom, p):
    deviate = sketch_null.normalised(stats.t.isf(p / 2, freedom) ** 2, float(freedom))
    assert 0.9 * p < stats.chi2.sf(deviate, 1) < 2 * p


def test_a_faded_reference_keeps_its_means():
    reference = learned(usual(default_rng(0), 2048))
    before = reference._null[sketch_null.MEAN].copy()
    reference.add(usual(default_rng(1), 16))
    reference.absorb(1000.0)
    assert reference.fitted_state()["history"][sketch.COUNTS, sketch.WEIGHT] == pytest.approx(1000)
    np.testing.assert_allclose(reference._null[sketch_null.MEAN], before, atol=0.01)
