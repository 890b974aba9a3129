"""Records and Arrow batches as JSON Lines, and records as Arrow."""

import io
from collections.abc import Sequence

import numpy as np
import orjson
import pyarrow as pa

from isoline.models import sql
from isoline.models.events.cells import column_of
from isoline.models.events.times import TIME
from isoline.models.monitor.records import Record


def json_lines(records: Sequence[Record] | pa.RecordBatch) -> bytes:
    """One line for each record. A line's bytes do not depend on the other rows of its batch."""
    if not isinstance(records, pa.RecordBatch):
        # One at a time, since each of orjson's results holds on to a buffer of several KB.
        text = io.BytesIO()
        text.writelines(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records)
        return text.getvalue()
    if not len(records):
        return b""
    # DuckDB ignores case in column names, so the user's names appear only as text.
    columns = {f"c{j}": column for j, column in enumerate(records.columns)}
    fields = ", ".join(
        f"{sql.literal(name)}, {_json_value(alias, column.type)}"
        for name, (alias, column) in zip(records.schema.names, columns.items(), strict=True)
    )
    lines = sql.evaluate(f"json_object({fields})::VARCHAR || chr(10)", **columns).cast(pa.large_string())
    offsets = np.frombuffer(lines.buffers()[1], np.int64)
    return lines.buffers()[2][offsets[lines.offset] : offsets[lines.offset + len(lines)]].to_pybytes()


def _json_value(column: str, kind: pa.DataType) -> str:
    if kind == TIME:
        return f"strftime(make_timestamp(epoch_us({column})), '%Y-%m-%dT%H:%M:%S.%fZ')"
    return f"CASE WHEN isfinite({column}) THEN {column} END" if pa.types.is_floating(kind) else column


def arrow_table(records: Sequence[Record] | pa.RecordBatch, schema: pa.Schema) -> pa.Table:
    """The records with exactly the columns of `schema`."""
    columns = []
    for field in schema:
        if isinstance(records, pa.RecordBatch):
            column = records.column(field.name)
        else:
            cells = [record.get(field.name) for record in records]
            column = pa.array(cells, field.type) if pa.types.is_nested(field.type) else column_of(cells)
        columns.append(column.cast(field.type))
    return pa.table(columns, schema)
