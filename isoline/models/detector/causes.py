"""From the notes on alarms to their causes, in the user's terms."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.detector import tuning
from isoline.kernels.detector.blame import blame
from isoline.models.detector.categories import in_own_units
from isoline.models.detector.engine import DetectorEngine
from isoline.models.events.rows import Rows
from isoline.models.results import Cause

_SMALLEST_SHARE = 0.1
_MOST_CAUSES = 5


def explain(
    engine: DetectorEngine, notes: Floats, events: Rows, measured: Floats | None
) -> Iterator[tuple[int, dict[Hashable, float], list[Cause]]]:
    """Each noted row of `events`, with its contributions and causes. `measured` is from its categories."""
    sources, rows = engine.sources[: len(engine.model.features)], notes[:, 0].astype(np.int64)
    shares, expected = _shares_and_expected(engine, notes)
    if measured is not None:
        expected = in_own_units(expected, measured[:, rows])
    places = {name: j for j, name in enumerate(events.names)}
    for i, row_shares, row_expected in zip(rows.tolist(), shares.tolist(), expected.tolist(), strict=True):
        ranked = sorted(range(len(sources)), key=lambda j: (-row_shares[j], str(sources[j])))
        causes: list[Cause] = []
        for j in ranked[:_MOST_CAUSES]:
            source, share = sources[j], row_shares[j]
            if causes and share < _SMALLEST_SHARE:
                break
            observed = float(events.values[i, places[source]]) if source in places else math.nan
            if source in events.categories:
                causes.append(Cause(source, share, events.categories[source][i], None))
            elif math.isfinite(observed) and math.isfinite(row_expected[j]):
                causes.append(Cause(source, share, observed, row_expected[j]))
            else:
                causes.append(Cause(source, share, None, None))
        yield i, {sources[j]: row_shares[j] for j in ranked}, causes


def _shares_and_expected(engine: DetectorEngine, notes: Floats) -> tuple[Floats, Floats]:
    """A feature that is odd by itself is blamed by its surprise. Otherwise the level set decides."""
    count, stride, fit = len(engine.model.features), engine.stride, engine.model.fit
    expected, surprises = notes[:, 1 : 1 + count].copy(), notes[:, 1 + count : 1 + 2 * count]
    shares = np.where(
        surprises >= 0, np.fmax(surprises - tuning.RELEASE_BELOW, 0.0) + 1e-9 * (1 + surprises), 0.0
    )
    columns = notes[:, 1 + 2 * count :][:, : count * stride].copy()
    columns[np.repeat(surprises < 0, stride, axis=1)] = np.nan
    places = fit.geometry.columns
    joint = ~(surprises >= tuning.BLAMED_ALONE).any(axis=1) & ~np.isnan(columns[:, places]).all(axis=1)
    if count > 1 and joint.any():
        own, typical = blame(columns[joint], fit)
        shares[joint] = own @ (places[:, None] // stride == np.arange(count))
        # A column is a distance from the level or the forecast, so its excess is the value's excess too.
        current = places % stride < 2
        values = notes[joint][:, 1 + 2 * count + count * stride :][:, places[current] // stride]
        expected[np.ix_(joint, places[current] // stride)] = (
            values - (columns[joint][:, places] - typical)[:, current]
        )
    return shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-300), expected
