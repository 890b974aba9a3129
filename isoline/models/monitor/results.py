"""What `StreamMonitor` answers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from isoline.kernels.arrays import Integers
from isoline.models.frames import FrameKind, with_causes
from isoline.models.monitor.records import SCHEMAS, Output, Record, arrow_column


@dataclass
class Results:
    """The records that some events gave, key by key, each key's in order."""

    alarms: list[Record]
    incidents: list[Record]
    drift: list[Record]
    fits: list[Record]
    rejected: list[Record]
    outputs: list[Output] = field(repr=False)
    _frame_kind: FrameKind = field(default_factory=FrameKind, repr=False)
    _input_rows: list[Integers] = field(default_factory=list, repr=False)  # of each table's rows

    @property
    def scores(self) -> list[Record]:
        """A record for every event. They are built on each use."""
        tables = [output.table for output in self.outputs if output.table]
        return [each for table in tables for each in table.to_records(np.argsort(table.codes, kind="stable"))]

    def to_frame(self, kind: str = "scores") -> Any:
        """One kind of record as a pandas, polars or Arrow table, whichever the events came in.

        The scores are in the input's order, with its pandas index, and with the causes of each alarm.
        """
        if kind not in ("scores", "alarms", "incidents", "drift", "fits", "rejected"):
            raise ValueError(f"{kind!r} is not scores, alarms, incidents, drift, fits or rejected")
        if kind != "scores":
            return self._frame_kind.frame(_table(getattr(self, kind), SCHEMAS[kind]))
        tables = [_scores_with_causes(output) for output in self.outputs if output.table]
        if not tables:
            return self._frame_kind.frame(with_causes(SCHEMAS[kind].empty_table(), {}), slice(0))
        rows = np.concatenate(self._input_rows)
        table = pa.concat_tables(tables, promote_options="permissive").take(np.argsort(rows))
        return self._frame_kind.frame(table, np.sort(rows))


def _scores_with_causes(output: Output) -> pa.Table:
    assert output.table is not None
    causes = zip(output.rows["alarms"], (alarm["causes"] for alarm in output.records["alarms"]), strict=True)
    return with_causes(pa.table(output.table.to_arrow()), dict(causes))


def _table(records: list[Record], schema: pa.Schema) -> pa.Table:
    """The schema's columns have its types. Those of the user's own fields are inferred."""
    columns = {}
    for name in records[0] if records else schema.names:
        cells = [record.get(name) for record in records]
        if name not in schema.names:
            columns[name] = arrow_column(cells)
        elif pa.types.is_timestamp(kind := schema.field(name).type):
            columns[name] = pa.array(cells, pa.string()).cast(kind)
        else:
            columns[name] = pa.array(cells, kind)
    return pa.table(columns)
