"""Parquet, some row groups at a time."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow.parquet as pq

from isoline.models.events.fields import Wanted, table_fields
from isoline.pipeline.errors import JobError
from isoline.pipeline.limits import MAX_COLUMNS
from isoline.pipeline.read.chunk import Chunk

_CELLS_PER_CHUNK = 2_500_000
_ROWS_PER_PART = 500_000


def read_parquet(file: BinaryIO, source: str, wanted: Wanted, groups: range | None = None) -> Iterator[Chunk]:
    parquet = pq.ParquetFile(file, pre_buffer=False)
    groups = groups or range(parquet.num_row_groups)
    names = table_fields(parquet.schema_arrow.empty_table(), wanted)
    if len(names) > MAX_COLUMNS:
        raise JobError(f"more than {MAX_COLUMNS:,} columns: name the ones to use under features")
    row = 1 + sum(parquet.metadata.row_group(group).num_rows for group in range(groups.start))
    size = _CELLS_PER_CHUNK // max(len(names), 10)
    for batch in parquet.iter_batches(size, groups, list(names), use_threads=False):
        yield Chunk(source, table_fields(batch, wanted), np.arange(row, row + len(batch)))
        row += len(batch)


def row_group_ranges(file: BinaryIO) -> list[range]:
    """The file in parts that workers can read side by side."""
    metadata = pq.read_metadata(file)
    count = metadata.num_row_groups
    step = max(count * _ROWS_PER_PART // max(metadata.num_rows, 1), 1)
    return [range(start, min(start + step, count)) for start in range(0, count, step)]
