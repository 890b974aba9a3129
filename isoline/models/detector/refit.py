"""One refit of the detector: scale, choose σ, solve the SVM, calibrate, and set up the Fourier stage."""

import math
from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Floats, Integers, Singles
from isoline.kernels.compile.fastmath import LN_2
from isoline.kernels.detector import tuning
from isoline.kernels.detector.calibration import Calibration, calibrate, log2_value_at
from isoline.kernels.detector.level_set import Scorer, leave_out
from isoline.kernels.sampling.geometry import Geometry, place_rows
from isoline.kernels.sampling.reservoir import thin
from isoline.kernels.svm import bandwidth
from isoline.kernels.svm.fit import bounded_exp, log_lam_for, t_for
from isoline.kernels.svm.fourier import Series, fit_series, frequencies_for, no_series
from isoline.kernels.svm.gaussian import as_centres, stretch_for
from isoline.kernels.svm.l2 import relative_change
from isoline.kernels.svm.solver import Solution, solve
from isoline.models.core.sample import Sample
from isoline.models.detector.fit import DetectorFit, coefficients_of, support_of
from isoline.models.detector.rules import Rules
from isoline.models.detector.space import Chosen, fit_space
from isoline.models.options import DetectorOptions
from isoline.models.results import FitReport

_TOLERANCE = 0.02
_NEIGHBOURS = 64  # Events on each side in time that are left out with a row: they resemble it too much.
_MARGIN = 0.15  # Estimates rank events less well than the exact sum, so they stay this far inside the gate.
_FEWEST_VALUES = 8
_COMPARED_ROWS = 384  # For `l2_change`. The light rows of the tail, which are many, hardly move it.
_FITTED, _CONTAMINANT, _OUTLIER = range(3)  # A contaminant still counts for the scaling.


class Solved(NamedTuple):
    """The SVM on a sample, and what it makes of each row."""

    geometry: Geometry
    sigma: float
    constant: float
    log_lam: float
    log_density: float  # Of a sum of 1, in the data's units.
    support: tuple[Singles, Floats]
    left_out: Floats
    calibration: Calibration
    standing: Floats


def roles_for(p_values: Floats, options: DetectorOptions) -> np.ndarray:
    """Every row is calibrated on, but the most unusual are not fitted: none may vouch for its own repeats.

    The cut lies below the alarm level, since cutting at the level would roughen the level set.
    """
    outlier = p_values <= tuning.UNFITTED_SHARE
    return np.add(outlier, outlier | (p_values < options.contamination), dtype=np.float32)


def refit(
    merged: Sample,
    chosen: Chosen,
    rules: Rules,
    capacity: int,
    n: int,
    constant: float | None,
) -> tuple[DetectorFit | None, float]:
    """Fit the rows that have weight.

    `constant` is the last bandwidth constant. Gives the fit, or None if no feature has enough values yet,
    and the share of the sample that is more unusual than its newest row.
    """
    sample, options = merged.kept(), rules.options
    values, weights = sample.values, sample["weight"].astype(float)
    gaps = np.isnan(sample.offsets.take(chosen.columns, axis=0))
    if len(sample) - np.count_nonzero(gaps) < _FEWEST_VALUES:  # Or else every column has enough.
        filled = len(sample) - gaps.sum(axis=1) >= _FEWEST_VALUES
        if not filled.any():
            return None, 0.5
        chosen = Chosen(*(each[filled] for each in chosen))
    allowance = 2 + max(2 * tuning.UNFITTED_SHARE, options.contamination / 8) * weights.sum()
    for _ in range(3):
        solved = _fit_trusted(sample, values, weights, chosen, options, capacity, n, constant)
        roles = roles_for(solved.standing, options)
        promoted, sample["role"][:] = roles < sample["role"], roles
        # Outliers too many to be outliers are a new mode. Until they are fitted they drag the level down.
        if weights.dot(promoted) <= allowance:
            break
    level_set = _level_set(solved, weights, rules)
    report = FitReport(
        n,
        solved.sigma,
        options.lam or bounded_exp(solved.log_lam),
        options.level or bounded_exp(solved.log_density + level_set.log2_level * LN_2),
        len(solved.support[0]),
        _l2_change(merged, sample, level_set),
    )
    return DetectorFit(sample, level_set, solved.constant, report), solved.standing.item(-1)


def _fit_trusted(
    sample: Sample,
    values: Floats,
    weights: Floats,
    chosen: Chosen,
    options: DetectorOptions,
    capacity: int,
    n: int,
    constant: float | None,
) -> Solved:
    """It notes the new β in the sample."""
    dimension, roles = len(chosen.columns), sample["role"]
    trusted, counted = weights * (roles == _FITTED), weights * (roles != _OUTLIER)
    total = float(trusted.sum())
    # If most rows were set aside, the last fit does not describe the sample: start from all of them.
    if total < (everything := float(weights.sum())) / 3:
        trusted, counted, total = weights, weights, everything
    widening = bandwidth.widening(dimension, n, capacity)
    geometry, log_jacobian, reference = fit_space(
        values, weights, counted, chosen, options.lags > 0, widening
    )
    sigma, constant = bandwidth.next_bandwidth(
        reference, constant, dimension, n, capacity, options.bandwidth_constant, options.bandwidth_rate
    )
    points = place_rows(values, geometry, stretch_for(sigma))

    def t_at(lam: float | None) -> float | None:
        return None if lam is None else t_for(math.log(lam) - log_jacobian, total, sigma, dimension)

    beta, t = _solve(
        points, trusted, sample["beta"], options.nu or tuning.NU, t_at(options.lam), t_at(options.level)
    )
    sample["beta"][:] = beta
    log_lam = log_lam_for(t, total, sigma, dimension) + log_jacobian
    log_density = math.log(2 * beta.item(beta.argmax()) / t) + log_lam
    coefficients = coefficients_of(sample)
    left_out = leave_out(values, chosen.columns, points, coefficients, _first_neighbours(sample["index"]))
    calibration, standing = calibrate(left_out, weights, points, options.contamination)
    support = support_of(points, coefficients)
    return Solved(geometry, sigma, constant, log_lam, log_density, support, left_out, calibration, standing)


def _solve(
    points: Singles, weights: Floats, last_beta: Singles, nu: float, t: float | None, least_t: float | None
) -> Solution:
    """Rows without weight stay out of the fit."""
    # Most support vectors are at their bound, which has moved with the weights.
    start = np.where(last_beta < 0, nu, last_beta > 0) * weights
    if t is None:
        solution = solve(points, weights, nu=nu, start=start, tolerance=_TOLERANCE)
        if least_t is None or solution.t >= least_t:
            return solution
        t = least_t  # f is cut off at 2λ, which must lie above the level (Theorem 9).
    t = max(t, 1e-30)  # Below the weights, t only scales β.
    return solve(points, weights, t=t, start=np.minimum(start, t), tolerance=_TOLERANCE)


def _first_neighbours(index: Singles) -> Integers:
    """For each row, the first that is left out with it."""
    return index.searchsorted(index - min(_NEIGHBOURS, (index.item(-1) - index.item(0)) // 16))


def _level_set(solved: Solved, weights: Floats, rules: Rules) -> Scorer:
    options, calibration = rules.options, solved.calibration
    if options.level is None:
        log2_level = log2_value_at(-math.log10(options.alarm_rate), calibration)
    else:
        log2_level = (math.log(options.level) - solved.log_density) / LN_2
    series, settle_above = _fourier_stage(solved, weights, log2_level, rules)
    centres, stretch = as_centres(*solved.support), stretch_for(solved.sigma)
    return Scorer(solved.geometry, centres, series, calibration, stretch, settle_above, log2_level)


def _fourier_stage(solved: Solved, weights: Floats, log2_level: float, rules: Rules) -> tuple[Series, float]:
    """The series and the estimate above which it settles an event; no series if it would not save time."""
    (points, coefficients), options = solved.support, rules.options
    cost = options.fourier_features / len(points)
    if 0 < cost < 0.8:
        frequencies = frequencies_for(options.seed, points.shape[1], options.fourier_features)
        series, error = fit_series(points, coefficients, frequencies)
        bar = 2 ** min(max(log2_value_at(rules.gate - _MARGIN, solved.calibration), log2_level), 100) + error
        if weights.dot(solved.left_out > math.log2(bar)) > cost * weights.sum():
            return series, bar
    return no_series(), 0.0


def _l2_change(merged: Sample, sample: Sample, level_set: Scorer) -> float | None:
    """Both fits are placed by the new geometry and smoothed by the new σ."""
    old, new = np.maximum(merged["beta"], 0, dtype=float), np.zeros(len(merged))
    if not np.count_nonzero(old):
        return None
    new[merged["weight"] > 0] = sample["beta"]
    sizes = old / old.sum() + new / new.sum()
    thinned, _ = thin(sizes, np.ones(len(sizes)), min(len(sample), _COMPARED_ROWS), 0.5)
    used = thinned.nonzero()[0]
    points = place_rows(merged.take(used).values, level_set.geometry, level_set.stretch)
    factors = thinned[used] / sizes[used]
    return relative_change(points, old[used] * factors, new[used] * factors)
