"""From the notes on alarms to their causes, in the user's terms."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.detector.blame import blame
from isoline.models.detector.categories import in_own_units
from isoline.models.detector.engine import DetectorEngine, name_order
from isoline.models.events.rows import Rows
from isoline.models.results import Cause

_SMALLEST_SHARE = 0.1
_MOST_CAUSES = 5


def explain(
    engine: DetectorEngine, notes: Floats, events: Rows, measured: Floats | None
) -> Iterator[tuple[int, dict[Hashable, float], list[Cause]]]:
    """Each noted row of `events`, with its contributions and causes. `measured` is from its categories."""
    sources, rows = engine.sources[: len(engine.model.features)], notes[:, 0].astype(np.int64)
    shares, expected = blame(notes, engine.handle)
    if measured is not None:
        expected = in_own_units(expected, measured[:, rows])
    places = {name: j for j, name in enumerate(events.names)}
    for i, row_shares, row_expected in zip(rows.tolist(), shares.tolist(), expected.tolist(), strict=True):
        ranked = sorted(name_order(sources), key=row_shares.__getitem__, reverse=True)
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
