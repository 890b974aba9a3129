import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

from benchmarks.convergence import CASES, ONE_CLASS, bound_slope, curve
from benchmarks.populations import LINE, PLANE
from isoline import LevelSetDetector
from isoline.kernels import excess_mass, limit_function
from isoline.kernels.svm.solver import LOSSES
from tests.kernels.test_labelled_svm import PHI


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(rho=st.floats(0, 100), eta=st.floats(0, 1), lam=st.floats(1e-3, 10))
def test_the_limit_minimises_the_pointwise_risk(loss, rho, eta, lam):
    best = optimize.minimize_scalar(
        lambda a: rho * (eta * PHI[loss](a) + (1 - eta) * PHI[loss](-a)) + lam * a * a,
        bounds=(-20, 20),
        options={"xatol": 1e-9},
    )
    assert limit_function(rho, eta, lam=lam, loss=loss) == pytest.approx(best.x, abs=1e-4)


@pytest.mark.parametrize("bad", [{"rho": -1}, {"rho": np.nan}, {"eta": 2}, {"lam": 0}, {"loss": "huber"}])
def test_the_limit_refuses_what_has_none(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        limit_function(**{"rho": 1, "lam": 1} | bad)


def test_excess_mass_of_discs_matches_its_closed_form_and_peaks_at_the_level_set():
    sample, level = np.random.default_rng(0).normal(size=(50_000, 2)), 0.02
    radii = np.sqrt(-2 * np.log(2 * np.pi * level)) * np.array([0.7, 1, 1.3])
    masses = [excess_mass(lambda p, r=r: np.hypot(*p.T) < r, sample, level) for r in radii]
    np.testing.assert_allclose(masses, stats.chi2.cdf(radii**2, 2) - level * np.pi * radii**2, atol=0.01)
    assert np.argmax(masses) == 1


def test_excess_mass_scores_a_detector_without_labels():
    level, detector = 0.01, LevelSetDetector(level=0.01)
    detector.learn_many(PLANE.draw(4000, 0)[0])
    held_out = PLANE.draw(20_000, 1)[0]
    threshold = np.quantile(detector.score_many(held_out), PLANE.integral(PLANE.rho * (PLANE.rho >= level)))
    found = excess_mass(lambda p: detector.score_many(p) < threshold, held_out, level, box=(-4, 4))
    assert found == pytest.approx(PLANE.integral(np.maximum(PLANE.rho - level, 0)), abs=0.02)


def test_excess_mass_refuses_scores_and_flat_boxes():
    with pytest.raises(ValueError, match="boolean"):
        excess_mass(lambda p: p[:, 0], [[0.0], [1.0]], 0.1)
    with pytest.raises(ValueError, match="constant features"):
        excess_mass(lambda p: p[:, 0] > 0, [[0.0, 1.0], [1.0, 1.0]], 0.1)


@pytest.mark.parametrize("population", [LINE, PLANE], ids=lambda population: population.name)
def test_draws_follow_the_stated_density(population):
    X, y = population.draw(200_000, 0)
    assert population.integral(population.rho) == pytest.approx(1, abs=1e-4)
    expected = population.integral(
        population.rho * (2 * population.eta - 1) * np.sin(population.grid.sum(axis=1))
    )
    assert np.mean(y * np.sin(X.sum(axis=1))) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("population", [LINE, PLANE], ids=lambda population: population.name)
@pytest.mark.parametrize("case", CASES)
def test_fits_converge_as_sigma_shrinks_and_stall_if_it_does_not(population, case):
    sizes = (250, 1000, 4000)
    shrinking, fixed = curve(population, case, sizes, 2), curve(population, case, sizes[1:], 2, fixed=True)
    assert (np.diff(shrinking.distance) < 0).all()
    assert shrinking.slope(shrinking.distance) < bound_slope(population)
    assert fixed.distance[-1] > max(0.9 * fixed.distance[0], 1.5 * shrinking.distance[-1])
    assert 0 <= shrinking.gap[-1] < (shrinking.gap[0] / 2 if case == ONE_CLASS else 0.01)
