"""Turn the kernel's blame for columns into causes in the user's terms."""

import math
from collections.abc import Hashable, Iterator

import numpy as np

from isoline.kernels.arrays import Floats
from isoline.kernels.detector.blame import blame
from isoline.kernels.detector.scoring import Scorer
from isoline.models.core.features import Features
from isoline.models.events.rows import Rows
from isoline.models.results import Cause

_SMALLEST_SHARE = 0.1
_MOST_CAUSES = 5


def explain(
    events: Rows, picked: list[int], columns: Floats, baselines: Floats, fit: Scorer, features: Features
) -> Iterator[tuple[dict[Hashable, float], list[Cause]]]:
    """The contributions and causes of the `picked` events, given their model `columns` and `baselines`."""
    shares, excess = blame(columns, baselines, fit)
    fitted = fit.geometry.columns.tolist()
    sources = [features.sources[j] for j in fitted]
    # A feature's first column is its current value; the others are its lags.
    current = {source: a for a, source in enumerate(sources) if features.columns[fitted[a]] == str(source)}
    places = {name: j for j, name in enumerate(events.names)}
    for i, row_shares, row_excess in zip(picked, shares.tolist(), excess.tolist(), strict=True):
        totals = dict.fromkeys(sources, 0.0)
        for source, share in zip(sources, row_shares, strict=True):
            totals[source] += share
        ranked = sorted(totals, key=totals.__getitem__, reverse=True)
        causes: list[Cause] = []
        for source in ranked[:_MOST_CAUSES]:
            if causes and totals[source] < _SMALLEST_SHARE:
                break
            observed = float(events.values[i, places[source]]) if source in places else np.nan
            if isinstance(source, str) and source in events.categories:
                causes.append(Cause(source, totals[source], events.categories[source][i], None))
            elif math.isfinite(observed) and source in current:
                causes.append(Cause(source, totals[source], observed, observed - row_excess[current[source]]))
            else:
                causes.append(Cause(source, totals[source], None, None))
        yield {source: totals[source] for source in ranked}, causes
