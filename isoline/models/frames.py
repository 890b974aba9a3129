"""The caller's data frames: what counts as one, and results as the same kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import narwhals
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from isoline.kernels.arrays import Integers
from isoline.models.events.cells import plain

_NUMBER, _TEXT = pa.float64(), pa.string()
CAUSES = pa.list_(
    pa.struct(
        {"feature": _TEXT, "share": _NUMBER, "observed": _NUMBER, "expected": _NUMBER, "category": _TEXT}
    )
)


@dataclass(frozen=True)
class FrameKind:
    """A frame's library and, for pandas, its index. Input that is no frame gets pandas."""

    library: Any = "pandas"
    index: Any = None

    @classmethod
    def of(cls, data: Any) -> Self:
        if isinstance(data, pa.RecordBatch | pa.Table):
            return cls("pyarrow")
        if not hasattr(data, "columns"):
            return cls()
        frame = narwhals.from_native(data, eager_only=True)
        return cls(frame.implementation, narwhals.maybe_get_index(frame))

    @property
    def time_index(self) -> str | None:
        """The name of a DatetimeIndex, or of such a level of a MultiIndex."""
        levels = () if self.index is None else getattr(self.index, "levels", [self.index])
        return next((str(level.name or "index") for level in levels if level.dtype.kind == "M"), None)

    def frame(self, table: pa.Table, rows: Integers | slice | None = None) -> Any:
        """`rows` are the input's rows that those of `table` stand for, if they do."""
        native = narwhals.from_arrow(table, backend=self.library).to_native()
        return native if rows is None or self.index is None else native.set_axis(self.index[rows])


def as_events(data: Any) -> Any:
    """A table as it is, and anything else as a list of dicts. Raises `TypeError` if it is neither."""
    if hasattr(type(data), "collect"):
        raise TypeError("this frame is lazy: call collect() on it first")
    if hasattr(data, "columns"):
        return data
    events = [data] if isinstance(data, Mapping) else data if isinstance(data, list) else list(data)
    for kind in {*map(type, events)}:
        if not issubclass(kind, Mapping):
            raise TypeError(
                f"events need named fields: give dicts, or a pandas, polars or Arrow table, "
                f"not {type(data).__name__} of {kind.__name__}"
            )
    return events


def cause_record(cause: Any) -> dict[str, Any]:
    """Numbers and text have fields of their own, so that typed columns such as Parquet's can hold both."""
    is_text = isinstance(cause.observed, str)
    return {
        "feature": str(cause.feature),
        "share": plain(cause.share),
        "observed": None if is_text else plain(cause.observed),
        "expected": None if is_text else plain(cause.expected),
        "category": cause.observed if is_text else None,
    }


def with_causes(table: pa.Table, causes: Mapping[int, Sequence[dict[str, Any]]]) -> pa.Table:
    """Add `cause`, the feature most to blame, and `causes`. Both are null in the rows that `causes` lacks."""
    places = np.full(len(table), -1)
    places[list(causes)] = np.arange(len(causes))
    picked = pa.array(places, mask=places < 0)
    main = pa.array([found[0]["feature"] if found else None for found in causes.values()], _TEXT)
    table = table.append_column("cause", pc.take(main, picked))
    return table.append_column("causes", pc.take(pa.array(list(causes.values()), CAUSES), picked))


def scores_frame(scores: Any, kind: FrameKind) -> Any:
    """A detector's `Scores`, with a row for each row of its input."""
    table = pa.table({name: getattr(scores, name) for name in ("score", "p_value", "alarm", "ready")})
    causes = {row: [*map(cause_record, found)] for row, found in scores.explanations.items()}
    return kind.frame(with_causes(table, causes), slice(None))
