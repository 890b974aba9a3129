"""Many keys' detectors in one compiled call."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from isoline.kernels.arrays import Integers
from isoline.kernels.detector.layout import FOLLOW, LEARN
from isoline.models.detector.blocks import BlockRun
from isoline.models.detector.estimator import LevelSetDetector, times_of
from isoline.models.events.rows import Rows
from isoline.models.results import Scores

_BY_ROW = {
    "ready": 0,
    "score": 0,
    "p_value": 0,
    "alarm": 0,
    "urgencies": 0,
    "accepted": 0,
    "bands": 1,
    "cycles": 0,
}


def process_keys(
    detectors: Sequence[LevelSetDetector],
    rows: Rows,
    starts: Integers,
    *,
    learn: bool = True,
    bands: bool = False,
) -> Scores:
    """`process_many` with `explain`, for rows `starts[k]` to `starts[k + 1]` through detector k.

    The detectors must have the same options, and no other thread may be using them.
    """
    engines = [detector._engine for detector in detectors]
    layout, timed = engines[0].layout, rows.times is not None
    if layout is None or layout.names != rows.names or any(engine.layout is not layout for engine in engines):
        for detector in detectors:
            if learn and detector._fields.names != rows.names:
                detector._fields.register(rows.names)
                detector._engine.prepare(timed)
        if not all(engine.layout is not None and engine.layout.names == rows.names for engine in engines):
            return _one_by_one(detectors, rows, starts, learn, bands)
    values = np.ascontiguousarray(rows.values, np.float64)
    block, times = (
        BlockRun(engines, np.asarray(starts), rows, values, None),
        times_of(rows, engines[0].fields),
    )
    return block.run(times, LEARN if learn else FOLLOW, explain=True, bands=bands, shapes=timed)


def _one_by_one(
    detectors: Sequence[LevelSetDetector], rows: Rows, starts: Integers, learn: bool, bands: bool
) -> Scores:
    parts = [
        (start, detector.process_many(rows[start:end], explain=True, learn=learn, bands=bands))
        for detector, (start, end) in zip(detectors, pairwise(starts.tolist()), strict=True)
    ]
    return Scores(
        **{
            name: np.concatenate([getattr(part, name) for _, part in parts], axis)
            for name, axis in _BY_ROW.items()
            if getattr(parts[0][1], name) is not None
        },
        fits=[(start + row, fit) for start, part in parts for row, fit in part.fits],
        explanations={
            start + row: found for start, part in parts for row, found in part.explanations.items()
        },
    )
