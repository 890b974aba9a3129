"""One refit of the detector: scale, choose σ, solve the SVM, calibrate, and set up the Fourier stage."""

import math
from dataclasses import replace

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers, Singles
from isoline.kernels.compile.fastmath import LN_2
from isoline.kernels.detector import tuning
from isoline.kernels.detector.calibration import Calibration, calibrate, log2_value_at
from isoline.kernels.detector.level_set import Scorer, leave_out
from isoline.kernels.sampling.geometry import place_rows
from isoline.kernels.svm import bandwidth
from isoline.kernels.svm.fit import bounded_exp, log_lam_for, t_for
from isoline.kernels.svm.fourier import Series, fit_series, frequencies_for, no_series
from isoline.kernels.svm.gaussian import stretch_for
from isoline.kernels.svm.l2 import relative_change
from isoline.kernels.svm.solver import solve
from isoline.models.core.sample import Sample
from isoline.models.detector.fit import DetectorFit, support_centres
from isoline.models.detector.rules import Rules
from isoline.models.detector.space import Chosen, fit_space
from isoline.models.options import DetectorOptions
from isoline.models.results import FitReport

_TOLERANCE = 0.02
_NEIGHBOURS = 64  # Events on each side in time that are left out with a row: they resemble it too much.
_MARGIN = 0.15  # Estimates rank events less well than the exact sum, so they stay this far inside the gate.
_FEWEST_VALUES = 8
_FITTED, _CONTAMINANT, _OUTLIER = range(3)  # A contaminant still counts for the scaling.


def roles_for(p_values: Floats, options: DetectorOptions) -> np.ndarray:
    """Every row is calibrated on, but the most unusual are not fitted: none may vouch for its own repeats.

    The cut lies below the alarm level, since cutting at the level would roughen the level set.
    """
    outlier = p_values <= tuning.UNFITTED_SHARE
    return np.where(outlier, _OUTLIER, (p_values < options.contamination) * _CONTAMINANT).astype(np.int8)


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
    sample, contamination = merged.kept(), rules.options.contamination
    filled = np.count_nonzero(sample["values"] == sample["values"], axis=0)[chosen.columns] >= _FEWEST_VALUES
    if not filled.any():
        return None, 0.5
    for _ in range(3):
        fit, phase = _fit_trusted(
            sample, Chosen(*(each[filled] for each in chosen)), rules, capacity, n, constant
        )
        promoted = fit.sample["role"] < sample["role"]
        sample, weights = fit.sample, sample["weight"]
        # Outliers too many to be outliers are a new mode. Until they are fitted they drag the level down.
        if weights[promoted].sum() <= 2 + max(2 * tuning.UNFITTED_SHARE, contamination / 8) * weights.sum():
            break
    return replace(fit, report=replace(fit.report, l2_change=_l2_change(merged, fit))), phase


def _fit_trusted(
    sample: Sample,
    chosen: Chosen,
    rules: Rules,
    capacity: int,
    n: int,
    constant: float | None,
) -> tuple[DetectorFit, float]:
    options, columns = rules.options, chosen.columns
    values, weights, dimension = sample.values, sample["weight"].astype(float), len(columns)
    # If most rows were set aside, the last fit does not describe the sample: start from all of them.
    roles = sample["role"] * (weights @ (sample["role"] == _FITTED) >= weights.sum() / 3)
    trusted = roles == _FITTED
    geometry, log_jacobian, reference = fit_space(
        values, weights, roles != _OUTLIER, chosen, options.lags > 0
    )
    sigma, constant = bandwidth.next_bandwidth(
        reference,
        constant,
        dimension,
        n,
        capacity,
        options.bandwidth_constant,
        options.bandwidth_rate,
    )
    points = place_rows(values, geometry, stretch_for(sigma))

    beta, t = _solve(points, weights, trusted, sample["beta"], options, sigma, log_jacobian)
    log_lam = log_lam_for(t, float(weights @ trusted), sigma, dimension) + log_jacobian
    log_density = math.log(2 * float(beta.max()) / t) + log_lam  # Of a sum of 1, in the data's units.
    centres = support_centres(points, beta)
    left_out = leave_out(values, columns, points, centres, _neighbours(sample["index"], beta))
    radii = np.sqrt(np.einsum("ij,ij->i", points, points), dtype=float)
    calibration, standing = calibrate(left_out, weights, radii, dimension, options.contamination)
    log2_level = log2_value_at(-math.log10(options.alarm_rate), calibration)
    if options.level is not None:
        log2_level = (math.log(options.level) - log_density) / LN_2
    series, settle_above = _fourier_stage(points, beta, left_out, weights, calibration, log2_level, rules)

    level_set = Scorer(geometry, centres, series, calibration, stretch_for(sigma), settle_above, log2_level)
    level = options.level or bounded_exp(log_density + log2_level * LN_2)
    report = FitReport(
        n, sigma, options.lam or bounded_exp(log_lam), level, int(np.count_nonzero(beta)), None
    )
    sample = sample.with_columns(beta=beta, role=roles_for(standing, options))
    return DetectorFit(sample, level_set, constant, report), float(standing[-1])


def _solve(
    points: Singles,
    weights: Floats,
    trusted: Flags,
    last_beta: Singles,
    options: DetectorOptions,
    sigma: float,
    log_jacobian: float,
) -> tuple[Singles, float]:
    rows = np.flatnonzero(trusted)
    points, weights = points.take(rows, axis=0), weights[rows]
    # Most support vectors are at their bound, which has moved with the weights. New rows have β = -1.
    start = np.where(last_beta[rows] < 0, options.nu or tuning.NU, last_beta[rows] > 0) * weights

    def t_at(lam: float) -> float:
        return t_for(math.log(lam) - log_jacobian, float(weights.sum()), sigma, points.shape[1])

    t = None if options.lam is None else t_at(options.lam)
    if t is None:
        solution = solve(points, weights, nu=options.nu or tuning.NU, start=start, tolerance=_TOLERANCE)
        if options.level is not None and solution.t < t_at(options.level):
            t = t_at(options.level)  # f is cut off at 2λ, which must lie above the level (Theorem 9).
    if t is not None:
        t = max(t, 1e-30)  # Below the weights, t only scales β.
        solution = solve(points, weights, t=t, start=np.minimum(start, t), tolerance=_TOLERANCE)
    beta = np.zeros(len(trusted), np.float32)
    beta[rows] = solution.beta
    return beta, solution.t


def _neighbours(index: Integers, beta: Singles) -> Integers:
    """For each row, the range of support vectors to leave out: itself and its neighbours in time."""
    support = index[beta > 0]
    reach = min(_NEIGHBOURS, int(index[-1] - index[0]) // 16)
    ranges = np.searchsorted(support, [index - reach, index + reach + 1])
    ranges[:, ranges[1] - ranges[0] == len(support)] = 0
    return ranges


def _fourier_stage(
    points: Singles,
    beta: Singles,
    left_out: Floats,
    weights: Floats,
    calibration: Calibration,
    log2_level: float,
    rules: Rules,
) -> tuple[Series, float]:
    """The series and the estimate above which it settles an event; no series if it would not save time."""
    support, options = np.flatnonzero(beta), rules.options
    cost = options.fourier_features / len(support)
    if 0 < cost < 0.8:
        frequencies = frequencies_for(options.seed, points.shape[1], options.fourier_features)
        series, error = fit_series(
            points.take(support, axis=0), (beta[support] / beta.max()).astype(float), frequencies
        )
        bar = 2 ** min(max(log2_value_at(rules.gate - _MARGIN, calibration), log2_level), 100) + error
        if weights @ (left_out > math.log2(bar)) > cost * weights.sum():
            return series, bar
    return no_series(), 0.0


def _l2_change(merged: Sample, fit: DetectorFit) -> float | None:
    """Both fits are placed by the new geometry and smoothed by the new σ."""
    old, new = np.maximum(merged["beta"], 0).astype(float), np.zeros(len(merged))
    if not old.any():
        return None
    new[merged["weight"] > 0] = fit.sample["beta"]
    used = np.flatnonzero(old + new)
    points = place_rows(merged.values.take(used, axis=0), fit.level_set.geometry, fit.level_set.stretch)
    return relative_change(points, old[used], new[used])
