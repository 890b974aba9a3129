"""One refit of the classifier: scale, choose σ, solve the SVM, weigh the features, and fit the series."""

import math

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.classifier.classifying import Boundary
from isoline.kernels.classifier.relevance import TAMING_KNEE, relevance_of, survey
from isoline.kernels.sampling.geometry import CENTRE, INVERSE_SCALE, KNEE, NO_WHITENING, Geometry, place_rows
from isoline.kernels.sampling.reservoir import representatives
from isoline.kernels.sampling.scaling import centre_and_scale
from isoline.kernels.svm import bandwidth
from isoline.kernels.svm.fit import bounded_exp, log_lam_for, t_for
from isoline.kernels.svm.fourier import Series, fit_series, frequencies_for, no_series
from isoline.kernels.svm.gaussian import as_centres, signed_sums, stretch_for
from isoline.kernels.svm.solver import solve
from isoline.models.classifier.fit import ClassifierFit, laid_out
from isoline.models.classifier.options import ClassifierOptions
from isoline.models.core.sample import Sample
from isoline.models.results import FitReport

_TOLERANCE = 0.1  # In the margin. Solving more finely does not change the accuracy.
_SCALING_ROWS = 256
_PROBES = 64
_REFERENCE_LABELS = 1024
_REFERENCE_T = {"hinge": 0.8, "squared_hinge": 1.5, "least_squares": 1.5, "logistic": 0.07}
_SMALLEST_T = 1e-4  # As a share of the mean weight. Below it the fit only interpolates, and ever more slowly.


def refit(
    sample: Sample, order: Integers, options: ClassifierOptions, n: int, last: ClassifierFit | None
) -> ClassifierFit:
    """Fit the sample, drawn from `n` labels, and note its β. `order` has the row's places in name order."""
    values, weights, rows = sample.values, sample["weight"].astype(float), len(sample)
    # By importance, so that the scales suit both classes and the ground between them.
    typical = representatives(weights * sample["importance"], min(rows, _SCALING_ROWS))
    geometry = _fit_geometry(values, typical, order)
    relevance, dimension = np.ones(len(order)), len(geometry.columns)
    if last:
        relevance[last.boundary.geometry.columns] = last.relevance
    relevance, points = relevance[geometry.columns], place_rows(values, geometry, 1.0)

    distances = bandwidth.pair_distances(points[typical] * relevance.astype(np.float32))
    reference = 0.55 * dimension / (dimension + 3) * bandwidth.percentile(distances, 50)
    previous = last.constant if last else None
    sigma, constant = bandwidth.next_bandwidth(
        reference,
        previous,
        dimension,
        n,
        options.reservoir_size,
        options.bandwidth_constant,
        options.bandwidth_rate,
    )
    gains = (relevance * stretch_for(sigma)).astype(np.float32)
    points *= gains

    total = float(weights.sum())
    log_jacobian = float(np.log(geometry.axes[:, INVERSE_SCALE] * relevance).sum())
    if options.lam is None:
        t = _default_t(options, total, n, dimension)
    else:
        t = t_for(math.log(options.lam) - log_jacobian, total, sigma, dimension)
    t = min(max(t, _SMALLEST_T * total / rows), 1e15 * total)
    signs, start = sample["sign"].astype(float), sample["beta"].astype(float)
    beta, _ = solve(points, weights, labels=signs, loss=options.loss, t=t, start=start, tolerance=_TOLERANCE)
    sample["beta"][:] = beta

    centres, coefficients = laid_out(points, sample, t)
    series, error = _fourier_stage(points, sample, t, options)
    slopes, neighbours, height = survey(
        points[typical[:: len(typical) // _PROBES or 1]], centres, coefficients
    )
    # A full step would fit each new label exactly. The more rows already speak for a place, the less it says.
    damping = 4 + neighbours / 5
    lam = bounded_exp(log_lam_for(t, total, sigma, dimension) + log_jacobian)
    report = FitReport(n, sigma, lam, 0.0, int(np.count_nonzero(sample["beta"])), None)
    boundary = Boundary(geometry, gains, centres, coefficients, series, error, t, damping)
    return ClassifierFit(
        sample, boundary, relevance_of(slopes * gains * gains, rows), height, constant, report
    )


def _fit_geometry(values: Floats, typical: Integers, order: Integers) -> Geometry:
    """Scale the features that vary; while none does, those that have a value."""
    spans = (np.fmax.reduce(values) - np.fmin.reduce(values))[order]
    used = spans > 0 if (spans > 0).any() else spans == 0
    columns, spans = order[used], spans[used]
    centre, scale = centre_and_scale(values[typical].take(columns, axis=1))
    axes = np.zeros((len(columns), 4))
    axes[:, KNEE], axes[:, CENTRE], axes[:, INVERSE_SCALE] = TAMING_KNEE, centre, 1 / scale
    return Geometry(columns, axes, NO_WHITENING)


def _default_t(options: ClassifierOptions, total_weight: float, n: int, dimension: int) -> float:
    """The t of a fixed λ along the paper's schedule: the λ that gives the reference t at 1,024 labels."""
    rate = bandwidth.default_rate(dimension)
    sigma = bandwidth.bandwidth(1.0, rate, n, options.reservoir_size)
    reference_sigma = bandwidth.bandwidth(1.0, rate, _REFERENCE_LABELS, _REFERENCE_LABELS)
    log_lam = log_lam_for(_REFERENCE_T[options.loss], _REFERENCE_LABELS, reference_sigma, dimension)
    return t_for(log_lam, total_weight, sigma, dimension)


def _fourier_stage(
    points: Singles, sample: Sample, t: float, options: ClassifierOptions
) -> tuple[Series, float]:
    """The series and its error bound; no series if it would settle too few labels to save time."""
    support = sample["beta"].nonzero()[0]
    if 0 < options.fourier_features < 0.4 * len(support):
        centres, coefficients = points[support], (sample["beta"] * sample["sign"])[support].astype(float) / t
        frequencies = frequencies_for(options.seed, points.shape[1], options.fourier_features)
        series, error = fit_series(centres, coefficients, frequencies)
        probes = points[representatives(sample["weight"].astype(float), _PROBES)]
        values = signed_sums(probes, as_centres(centres), coefficients)
        if np.mean(np.abs(values) > error) > 2 * options.fourier_features / len(support):
            return series, error
    return no_series(), 0.0
