"""The first rows of a job's files, under the names that the job gives their columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from isoline.models.events.cells import column_of, holds_numbers, text_of
from isoline.models.events.fields import Wanted
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.source import Source
from isoline.pipeline.read.chunk import Chunk
from isoline.pipeline.read.files import Part, read_part
from isoline.pipeline.read.layout import Layout, folded

_FILES = 16
_ROWS = 2000
_CELLS = 200_000


@dataclass
class FirstRows:
    names: list[str]  # of every column, read or not
    cells: dict[str, pa.Array]  # from several files
    first: dict[str, pa.Array]  # from the first file alone


def take_sample(parts: list[Part], source: Source, layout: Layout) -> FirstRows:
    """From files spread over the whole list."""
    spellings: dict[str, None] = {}
    kept = tuple(f"{folded(name)}." for name in layout.spec.keep)

    def wanted(column: str) -> bool:
        spellings[column] = None
        return layout.wanted(column) or folded(column).startswith(kept)

    step = -(-len(parts) // _FILES)
    chunks = [*_first_chunks(parts[::step], source, wanted)] or [*_first_chunks(parts, source, wanted)]
    if not chunks:
        raise JobError(f"{parts[0].name}: there are no rows of data")
    names = _job_names([*spellings], chunks, layout)
    pieces: dict[str, list[pa.Array]] = {}
    for chunk in chunks:
        for raw, column in chunk.columns.items():
            pieces.setdefault(names[raw], []).append(column)
    first = {names[raw]: column for raw, column in chunks[0].columns.items()}
    return FirstRows(
        [*dict.fromkeys(names.values())], {name: _joined(some) for name, some in pieces.items()}, first
    )


def _first_chunks(parts: list[Part], source: Source, wanted: Wanted) -> Iterator[Chunk]:
    """Raises `JobError` if there are rows, but none that can be read."""
    unreadable, found = None, False
    for part in parts:
        for chunk in read_part(part, source, wanted):
            unreadable = unreadable or next(iter(chunk.rejected), None)
            if len(chunk.rows):
                size = min(_ROWS, _CELLS // (len(chunk.columns) or 1))
                columns = {name: column_of(column[:size]) for name, column in chunk.columns.items()}
                found = True
                yield Chunk(chunk.source, columns, chunk.rows[:size], typed=chunk.typed)
                break
    if unreadable and not found:
        advice = ": if the header is further down, set source.skip_rows" if parts[0].format == "csv" else ""
        raise JobError(f"{unreadable['source']}, row {unreadable['row']}: {unreadable['reason']}{advice}")


def _job_names(spellings: list[str], chunks: list[Chunk], layout: Layout) -> dict[str, str]:
    """Spellings that differ only in case and spaces are one column, unless one row has both."""
    owners: dict[str, str] = {}
    names = {}
    for raw in sorted(spellings, key=lambda raw: raw not in layout.named):
        owner = owners.setdefault(folded(raw), raw)
        apart = owner != raw and (
            raw in layout.named or any(_has_both(chunk, owner, raw) for chunk in chunks)
        )
        names[raw] = raw if apart else layout.name_of(owner)
    return {raw: names[raw] for raw in spellings}


def _has_both(chunk: Chunk, first: str, second: str) -> bool:
    if first not in chunk.columns or second not in chunk.columns:
        return False
    together = pc.and_(pc.is_valid(chunk.columns[first]), pc.is_valid(chunk.columns[second]))
    return not chunk.typed or pc.any(together).as_py()


def _joined(pieces: list[pa.Array]) -> pa.Array:
    pieces = [piece for piece in pieces if not pa.types.is_null(piece.type)] or pieces
    if len({piece.type for piece in pieces}) > 1:
        numeric = all(holds_numbers(piece.type) for piece in pieces)
        pieces = [piece.cast(pa.float64(), safe=False) if numeric else text_of(piece) for piece in pieces]
    return pa.concat_arrays(pieces)
