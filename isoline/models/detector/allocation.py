"""A detector's arrays: new ones, and wider ones when features or time first appear."""

import numpy as np

from isoline.kernels.detector.feature import FEATURE, SIGHT
from isoline.kernels.detector.intake import COLUMNS
from isoline.kernels.detector.layout import CYCLES, NO_CYCLES, STREAM, Model
from isoline.kernels.detector.level_set import NO_LEVEL_SET
from isoline.models.core.engine import with_room

ROOM = 16  # The inbox grows by so many entries at least.


def blank_model(count: int, stride: int, timed: bool) -> Model:
    """For so many features with `stride` columns each. It has seen nothing, and has no rules yet."""
    return Model(
        stream=np.zeros(1, STREAM),
        rules=None,
        features=np.zeros(count, FEATURE),
        sights=np.zeros(count, SIGHT),
        cycles=np.zeros(count, CYCLES) if timed else NO_CYCLES,
        timed=timed,
        last=np.zeros(count),
        columns=np.full(count * stride, np.nan),
        entries=np.empty((ROOM, COLUMNS + count * stride), np.float32),
        merged_at=0,
        fit=NO_LEVEL_SET,
    )


_FEATURELESS = blank_model(0, 0, False)  # Without features, nothing but the stream is ever written.


def new_model(refit_at: int) -> Model:
    stream = np.zeros(1, STREAM)
    stream[0]["inbox"]["refit_at"] = refit_at
    return _FEATURELESS._replace(stream=stream)


def widened(old: Model, count: int, stride: int, timed: bool) -> Model:
    """A model that knows what the `old` one does, with room for `count` features and, if `timed`, cycles."""
    if count <= len(old.features) and timed <= old.timed:
        return old
    new = blank_model(count, stride, timed or old.timed)
    if not len(old.features):
        return new._replace(stream=old.stream)
    copy_records(old.features, new.features)
    if old.timed:
        copy_records(old.cycles, new.cycles)
    new.columns[: len(old.columns)], waiting = old.columns, old.entries[: old.stream[0]["inbox"]["waiting"]]
    return new._replace(stream=old.stream, entries=with_room(waiting, ROOM, new.entries.shape[1]))


def copy_records(source: np.ndarray, target: np.ndarray) -> None:
    """To the start of `target`, as bytes: NumPy would go field by field, which is far slower."""
    target.view(np.uint8)[: source.nbytes] = source.view(np.uint8).ravel()
