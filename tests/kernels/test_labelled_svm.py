import numpy as np
import pytest
from scipy import optimize, special
from scipy.spatial.distance import cdist

from isoline.kernels import fit_svm
from isoline.kernels.svm.solver import LOSSES

PHI = {
    "hinge": lambda u: np.maximum(1 - u, 0),
    "squared_hinge": lambda u: np.maximum(1 - u, 0) ** 2,
    "least_squares": lambda u: (1 - u) ** 2,
    "logistic": lambda u: np.logaddexp(0, -u),
}
SLOPE = {
    "squared_hinge": lambda u: -2 * np.maximum(1 - u, 0),
    "least_squares": lambda u: -2 * (1 - u),
    "logistic": lambda u: -special.expit(-u),
}


def problem(seed, count=30, dimension=2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(count, dimension))
    return X, np.where(X[:, 0] + rng.normal(size=count) > 0, 1.0, -1.0), rng.uniform(0.2, 3, count)


def gram(X, sigma):
    """Of the paper's normalised kernel."""
    return np.exp(-cdist(X, X, "sqeuclidean") / (2 * sigma**2)) / (np.sqrt(2 * np.pi) * sigma) ** X.shape[1]


def objective(fit, X, y, weights, loss):
    alpha = fit.beta * fit.labels / fit.t * (np.sqrt(2 * np.pi) * fit.sigma) ** X.shape[1]
    return np.average(PHI[loss](y * fit(X)), weights=weights) + fit.lam * alpha @ gram(X, fit.sigma) @ alpha


def scipy_minimum(X, y, weights, sigma, lam, loss):
    """The primal, in coordinates where the kernel's norm is the Euclidean one."""
    values, vectors = np.linalg.eigh(gram(X, sigma))
    margins, shares, n = y[:, None] * vectors * np.sqrt(values.clip(0)), weights / weights.sum(), len(X)
    if loss != "hinge":
        return optimize.minimize(
            lambda v: shares @ PHI[loss](margins @ v) + lam * v @ v,
            np.zeros(n),
            jac=lambda v: (shares * SLOPE[loss](margins @ v)) @ margins + 2 * lam * v,
            tol=1e-10,
        ).fun
    return optimize.minimize(  # With a slack variable for each row.
        lambda z: shares @ z[n:] + lam * z[:n] @ z[:n],
        np.r_[np.zeros(n), np.ones(n)],
        jac=lambda z: np.r_[2 * lam * z[:n], shares],
        method="SLSQP",
        bounds=[(None, None)] * n + [(0, None)] * n,
        constraints=optimize.LinearConstraint(np.hstack([margins, np.eye(n)]), lb=1),
        options={"ftol": 1e-13, "maxiter": 1000},
    ).fun


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize(
    ("dimension", "sigma", "lam"),
    [(1, 0.3, 0.1), (1, 1.0, 0.001), (2, 0.5, 0.01), (2, 1.0, 1e-4), (5, 1.0, 1e-4)],
)
@pytest.mark.parametrize("weighted", [False, True])
def test_objective_matches_scipy(loss, dimension, sigma, lam, weighted):
    X, y, weights = problem(dimension, dimension=dimension)
    weights = weights if weighted else np.ones(len(X))
    fit = fit_svm(X, y, sigma=sigma, lam=lam, loss=loss, sample_weight=weights, tolerance=1e-5)
    assert objective(fit, X, y, weights, loss) == pytest.approx(
        scipy_minimum(X, y, weights, sigma, lam, loss), rel=2e-5
    )


def test_least_squares_is_kernel_ridge_regression():
    X, y, _ = problem(0, count=200)
    K = gram(X, 0.5)
    expected = K @ np.linalg.solve(K + 200 * 0.01 * np.eye(200), y)
    np.testing.assert_allclose(
        fit_svm(X, y, sigma=0.5, lam=0.01, loss="least_squares")(X), expected, atol=2e-3
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_a_warm_start_reaches_the_same_fit(loss):
    X, y, _ = problem(1, count=200)
    other = fit_svm(X, -y, sigma=1.0, lam=0.1, loss="least_squares")
    cold, warm = (fit_svm(X, y, sigma=0.4, lam=0.01, loss=loss, warm_start=start) for start in (None, other))
    np.testing.assert_allclose(warm(X), cold(X), atol=0.02)


@pytest.mark.parametrize("loss", LOSSES)
def test_weights_count_as_repeats_and_zero_as_absence(loss):
    X, y, _ = problem(2)
    repeats = np.arange(len(X)) % 3
    settings = {"sigma": 0.6, "lam": 0.01, "loss": loss, "tolerance": 1e-5}
    repeated = fit_svm(X.repeat(repeats, axis=0), y.repeat(repeats), **settings)
    np.testing.assert_allclose(fit_svm(X, y, sample_weight=repeats, **settings)(X), repeated(X), atol=1e-3)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("lam", [1e-12, 1e12])
def test_extreme_regularisation_still_separates(loss, lam):
    X, y = np.array([[0.0], [0.5], [5.0], [5.5]]), np.array([1, 1, -1, -1])
    assert (np.sign(fit_svm(X, y, sigma=0.5, lam=lam, loss=loss)(X)) == y).all()


def test_labels_may_be_signs_bits_or_booleans():
    X, y, _ = problem(3)
    signs, bits, booleans = (fit_svm(X, labels, sigma=0.5, lam=0.01)(X) for labels in (y, (y + 1) / 2, y > 0))
    assert signs.tolist() == bits.tolist() == booleans.tolist()


@pytest.mark.parametrize("labels", [[1, 2, 1], [-1, 0, 1]])
def test_other_labels_are_refused(labels):
    with pytest.raises(ValueError, match="two classes"):
        fit_svm([0.0, 1.0, 2.0], labels, sigma=1, lam=1)
