"""The first half of a refit: choose the space in which the detector measures distances."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers
from isoline.kernels.detector.baseline import BaselineFit, fit_baseline, no_guards
from isoline.kernels.sampling.geometry import Geometry, place_rows
from isoline.kernels.sampling.reservoir import representatives
from isoline.kernels.sampling.scaling import centre_and_scale, mode_scales, whitening
from isoline.kernels.svm.bandwidth import one_class_sigma
from isoline.models.core.sample import Sample

_ROWS = 512  # Enough for quantiles and correlations.
_MOST_SHARPENING = 8


class Space(NamedTuple):
    """`memory` is, for each fitted column, the number of events that are worth one independent event."""

    geometry: Geometry
    log_jacobian: float
    guards: Floats
    memory: Floats
    reference_sigma: float


def fit_space(sample: Sample, counted: Flags, columns: Integers, sides: Floats, lagged: bool) -> Space:
    """Fit baselines, scales and whitening to the `counted` rows, for the given columns."""
    weights, all_values = sample["weight"].astype(float), sample.values
    typical = representatives(weights * counted, min(len(sample), _ROWS))
    rows = all_values.take(typical, axis=0)
    row_baselines = rows - sample["gaps"].take(typical, axis=0)
    values, baselines = rows.take(columns, axis=1), row_baselines.take(columns, axis=1)
    first = np.flatnonzero(np.diff(sample["index"]) == 1)[-_ROWS:]
    pairs = all_values.take([first, first + 1], axis=0).take(columns, axis=2)

    events, guards = float(weights.sum()), no_guards(rows.shape[1])
    wander = fit_baseline(values, baselines, pairs, events)
    follow, guards[:, columns], memory = wander.follow, wander.guards, wander.memory
    independent_rows = min(events**2 / float(weights @ weights), events / float(memory.max()))
    centre, scale, scaled = _scaled_residuals(values, baselines, wander, sides)

    def sharpened_by(factors: Floats) -> tuple[Geometry, float]:
        matrix, log_determinant = whitening(scaled, independent_rows, factors, lagged)
        axes = np.column_stack([follow, centre, factors / scale, sides])
        log_jacobian = log_determinant + float(np.log(factors / scale).sum())
        return Geometry(columns, axes, matrix.astype(np.float32)), log_jacobian

    geometry, log_jacobian = sharpened_by(np.ones(len(columns)))
    plain = sharpened = place_rows(rows, row_baselines, geometry, 1.0)
    sharpening = np.clip(1 / mode_scales(scaled), 1, _MOST_SHARPENING)
    if sharpening.max() > 1:
        geometry, log_jacobian = sharpened_by(sharpening)
        sharpened = place_rows(rows, row_baselines, geometry, 1.0)
    return Space(geometry, log_jacobian, guards, memory, one_class_sigma(plain, sharpened))


def _scaled_residuals(
    values: Floats, baselines: Floats, wander: BaselineFit, sides: Floats
) -> tuple[Floats, Floats, Floats]:
    """The centre and scale of each column's distance from its baseline, and the sample in those terms."""
    follow = wander.follow
    residuals = values - follow * baselines
    centre, scale = centre_and_scale(residuals)
    if follow.any():
        # Routine jumps must not lie so far out that they fill the tail and crowd out everything else.
        farthest = np.fmax.reduce(np.abs(residuals - centre), initial=0.0)
        routine = np.minimum(farthest / 5, wander.scale)
        # A counter stays a constant way ahead of its baseline. That lead, not its spread, is its scale.
        scale = np.maximum(scale, follow * np.maximum(wander.lead / 2, routine))
    scaled = (residuals - centre) / scale
    if sides.any():
        scaled[scaled * sides < 0] = 0.0
    return centre, scale, scaled
