"""The first half of a refit: choose the space in which the detector measures distances."""

from typing import NamedTuple

import numpy as np

from isoline.kernels.arrays import Flags, Floats, Integers
from isoline.kernels.bandwidth import one_class_sigma
from isoline.kernels.baseline import fit_baseline, no_guards
from isoline.kernels.geometry import Geometry, fit_geometry, place_rows, sharpen
from isoline.kernels.reservoir import representatives
from isoline.models.sample import Sample

_ROWS = 512  # Enough for quantiles and correlations.


class Space(NamedTuple):
    """`memory` is, for each fitted column, the number of events that are worth one independent event."""

    geometry: Geometry
    log_jacobian: float
    guards: Floats
    memory: Floats
    reference_sigma: float


def fit_space(sample: Sample, counted: Flags, columns: Integers, sides: Floats) -> Space:
    """Fit baselines, scales and whitening to the `counted` rows, for the given columns."""
    weights, all_values = sample["weight"].astype(float), sample.values
    typical = representatives(weights * counted, min(len(sample), _ROWS))
    rows = all_values.take(typical, axis=0)
    row_baselines = rows - sample["gaps"].take(typical, axis=0)
    values, baselines = rows.take(columns, axis=1), row_baselines.take(columns, axis=1)
    first = np.flatnonzero(np.diff(sample["index"]) == 1)[-_ROWS:]
    pairs = all_values.take([first, first + 1], axis=0).take(columns, axis=2)

    events, guards = float(weights.sum()), no_guards(rows.shape[1])
    follow, guards[:, columns], memory = fit_baseline(values, baselines, pairs, events)
    independent_rows = min(events**2 / float(weights @ weights), events / float(memory.max()))
    plain, log_jacobian = fit_geometry(values, columns, baselines, follow, sides, independent_rows)
    geometry, log_sharpening = sharpen(plain, values, baselines)
    points = place_rows(rows, row_baselines, plain, 1.0)
    sharpened = place_rows(rows, row_baselines, geometry, 1.0) if log_sharpening else points
    return Space(geometry, log_jacobian + log_sharpening, guards, memory, one_class_sigma(points, sharpened))
