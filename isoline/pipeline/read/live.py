"""JSON events from a source that has no end: lines of a growing file or a pipe, or a broker's messages."""

from collections.abc import Iterable, Iterator

from isoline.models.events.cells import is_missing, objects
from isoline.models.events.fields import MAX_FIELDS
from isoline.models.events.numbers import read_number
from isoline.models.events.units import units_of
from isoline.pipeline.read.jsonlines import JsonLines, Lines
from isoline.pipeline.read.layout import Decoded, Layout

__all__ = ["Decoded", "JsonDecoder", "Lines"]


class JsonDecoder:
    """No line can stop the stream: whatever is wrong with it, it comes back rejected.

    There is no sample, so a field's first value tells whether its text is numbers, or ids that may happen
    to be digits. `units` holds the answers so far, as `Layout.events` takes them.
    """

    def __init__(self, layout: Layout, units: Iterable[tuple[str, str | None]] = ()) -> None:
        self.layout, self.units = layout, dict(units)
        self._parser = JsonLines(layout.wanted)

    def decode(self, lines: Lines) -> Iterator[Decoded]:
        for chunk in self._parser.parse(lines):
            for name, cells in chunk.columns.items():
                if name not in self.units and len(self.units) < MAX_FIELDS:
                    first = next((cell for cell in objects(cells) if not is_missing(cell)), None)
                    if first is not None:
                        unit = next(iter(units_of([str(first)])), "")
                        self.units[name] = (
                            None if read_number(first, self.layout.notation, unit) is None else unit
                        )
            yield self.layout.events(chunk, self.units)
