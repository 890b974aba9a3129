"""One refit of the classifier: scale, choose σ, solve the SVM, and set up the Fourier stage."""

import math

import numpy as np

from isoline.kernels import bandwidth
from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.classifying import Boundary
from isoline.kernels.fourier import Series, fit_series, frequencies_for, no_series
from isoline.kernels.gaussian import gaussian_sums, stretch_for
from isoline.kernels.geometry import CENTRE, INVERSE_SCALE, Geometry, place_rows
from isoline.kernels.relevance import squared_slopes
from isoline.kernels.reservoir import representatives
from isoline.kernels.scaling import centre_and_scale
from isoline.kernels.solver import solve
from isoline.kernels.svm import bounded_exp, log_lam_for, t_for
from isoline.models.classifier_fit import ClassifierFit, laid_out
from isoline.models.classifier_options import ClassifierOptions
from isoline.models.results import FitReport
from isoline.models.sample import Sample

_TOLERANCE = 0.1
_SCALING_ROWS = 256
_PROBES = 64
_REFERENCE_EVENTS = 1024
_REFERENCE_T = {"hinge": 0.5, "squared_hinge": 1.0, "least_squares": 1.0, "logistic": 0.1}
_A, _B, _POWER, _FLOOR, _RANGE = 0.7, 3, 0.5, 0.05, 6


def refit(
    sample: Sample, order: Integers, options: ClassifierOptions, n: int, last: ClassifierFit | None
) -> ClassifierFit | None:
    """Fit the sample, of `n` labels so far. `order` has the row's places in name order.

    Gives None if no feature varies yet.
    """
    values, weights = sample.values, sample["weight"].astype(float)
    typical = representatives(weights * sample["importance"], min(len(sample), _SCALING_ROWS))
    relevance = np.ones(len(order))
    if last:
        relevance[: len(last.relevance)] = last.relevance
    geometry = _fit_geometry(values, typical, order, relevance)
    dimension = len(geometry.columns)
    if not dimension:
        return None

    points = place_rows(values, values, geometry, 1.0)
    rate = bandwidth.default_rate(dimension) if options.bandwidth_rate is None else options.bandwidth_rate
    shares = relevance[geometry.columns] ** 2
    effective = float(shares.sum() ** 2 / (shares @ shares))
    reference = _A * effective / (effective + _B) * bandwidth.median_distance(points.take(typical, axis=0))
    constant = options.bandwidth_constant or bandwidth.steady_constant(
        last and last.constant, reference, rate
    )
    sigma = bandwidth.bandwidth(constant, rate, n, options.reservoir_size)
    points *= np.float32(stretch_for(sigma))

    total, log_jacobian = float(weights.sum()), float(np.log(geometry.axes[:, INVERSE_SCALE]).sum())
    if options.lam is None:
        reference_sigma = bandwidth.bandwidth(constant, rate, _REFERENCE_EVENTS, _REFERENCE_EVENTS)
        log_lam = log_lam_for(_REFERENCE_T[options.loss], _REFERENCE_EVENTS, reference_sigma, dimension)
    else:
        log_lam = math.log(options.lam) - log_jacobian
    t = min(max(t_for(log_lam, total, sigma, dimension), 1e-4 * total / len(sample)), 1e20)
    start = sample["beta"].astype(float) if last else None
    beta, _ = solve(
        points,
        weights,
        labels=sample["sign"].astype(float),
        loss=options.loss,
        t=t,
        start=start,
        tolerance=_TOLERANCE,
    )
    sample = sample.with_columns(beta=beta.astype(np.float32))
    centres, coefficients = laid_out(points, sample, t)

    probes = points.take(typical[:: len(typical) // _PROBES or 1], axis=0)
    slopes = squared_slopes(probes, centres, coefficients) * shares
    if slopes.any():
        relevance[geometry.columns] = (slopes / slopes.mean() + _FLOOR + 8 / len(sample)) ** (_POWER / 2)
    series, error = no_series(), 0.0
    boundary = Boundary(geometry, centres, coefficients, series, error, stretch_for(sigma), t)
    lam = options.lam or bounded_exp(log_lam + log_jacobian)
    report = FitReport(n, sigma, lam, 0.0, int(np.count_nonzero(beta)), None)
    return ClassifierFit(sample, boundary, relevance, constant, report)


def _fit_geometry(values: Floats, typical: Integers, order: Integers, relevance: Floats) -> Geometry:
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    columns = order[(highest > lowest)[order]]
    seen = values.take(typical, axis=0).take(columns, axis=1)
    centre, scale = centre_and_scale(seen)
    span = np.fmax.reduce(seen) - np.fmin.reduce(seen)
    scale = np.where(
        span > 0, np.maximum(scale, np.minimum(span / _RANGE, 4 * scale)), (highest - lowest)[columns] / 2
    )
    axes = np.zeros((len(columns), 4))
    axes[:, CENTRE], axes[:, INVERSE_SCALE] = centre, relevance[columns] / scale
    return Geometry(columns, axes, np.empty((0, 0), np.float32))
