"""From lines to events. What the start of the input showed about its columns is saved with the checkpoint."""

from collections.abc import Iterator
from dataclasses import astuple, replace
from itertools import islice

from isoline.models.events.numbers import numbers_among
from isoline.models.state import State
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.delimited import CsvParser
from isoline.pipeline.read.dialect import Dialect, find_dialect
from isoline.pipeline.read.jsonlines import JsonLines
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import Decoded, JsonDecoder, Lines
from isoline.pipeline.read.mixed_series import refuse_mixed_series

_SAMPLE_BYTES = 128 << 10


class Decoder:
    """Reads JSON Lines, unless `is_csv`. `state` is from `get_state`."""

    def __init__(self, job: Job, is_csv: bool, state: State | None) -> None:
        self.layout, self.doubts = Layout.of(job), dict[str, str]()
        self._job, state = job, state or {}
        # Format 1 has no units: it says only whether each field's text is numbers.
        units = state.get("units") or [(name, "" if flag else None) for name, flag in state.get("fields", ())]
        self._json = None if is_csv else JsonDecoder(self.layout, units)
        self._parser: CsvParser | None = None
        self._head: bytes = state.get("head", b"")
        self._sample: bytes = state.get("sample", b"")
        if self._sample:
            self._survey(state["source"], is_new=False)
        if "dialect" in state:
            self._parser = CsvParser(state["source"], Dialect(*state["dialect"]), self.layout.wanted)
            self._parser.row, self._parser.unfinished = state["row"], state["unfinished"]

    def decode(self, lines: Lines) -> Iterator[Decoded]:
        if self._job.source.encoding != "utf-8" or not (self._json or lines.data.isascii()):
            lines = lines._replace(data=lines.data.decode(self._job.source.encoding, "replace").encode())
        if self._json is not None:
            if not self._json.units and not self._job.source.prometheus:
                self._check_series(lines)
            yield from self._json.decode(lines)
            return
        lines = lines._replace(data=lines.data.replace(b"\r", b"\n"))
        if lines.rows[0] == 1:  # a new file, with a header of its own
            yield from self.finish()
            self._parser, self._head = None, b""
        data = lines.data if self._parser else self._after_header(lines)
        if self._parser is not None:
            yield from map(self.layout.events, self._parser.feed(data, is_last=False))

    def finish(self) -> Iterator[Decoded]:
        """The rows that a quote which never closed has held back."""
        if self._parser is not None and self._parser.unfinished:
            yield from map(self.layout.events, self._parser.feed(b"", is_last=True))

    def get_state(self) -> State:
        if self._json is not None:
            return {"units": [*self._json.units.items()]}
        source = self._parser.source if self._parser else ""
        state: State = {"head": self._head, "sample": self._sample, "source": source}
        if parser := self._parser:
            state |= {"dialect": astuple(parser.dialect), "row": parser.row, "unfinished": parser.unfinished}
        return state

    def _check_series(self, lines: Lines) -> None:
        """A stream of JSON is refused only for its first lines, before anything is learned from it."""
        layout, chunks = self.layout, [*islice(JsonLines(lambda _: True).parse(lines), 1)]
        left_out = {
            name: "text"
            for name, cells in (chunks[0].columns.items() if chunks else ())
            if layout.name_of(name) not in layout.named
            and (layout.spec.features or numbers_among(cells) is None)
        }
        refuse_mixed_series(lambda _: chunks, replace(layout, left_out=left_out))

    def _after_header(self, lines: Lines) -> bytes:
        """Gather the start of a file until it has a row under its header."""
        self._head = head = self._head + lines.data
        options = self._job.source
        if len(head.strip().split(b"\n", (options.skip_rows or 0) + 1)) < (options.skip_rows or 0) + 2:
            return b""
        dialect = find_dialect(head.decode(), options.delimiter, options.skip_rows)
        if dialect is None or not (data := head.split(b"\n", dialect.lines_before_data)[-1]).strip():
            return b""
        if not self._sample:
            self._sample = head[: head.find(b"\n", _SAMPLE_BYTES) + 1 or None]
            self._survey(lines.source, is_new=True)
        self._parser, self._head = CsvParser(lines.source, dialect, self.layout.wanted), b""
        return data

    def _survey(self, name: str, is_new: bool) -> None:
        """Settle the columns as `run` would. The sample is kept, so that a restart settles them alike."""
        from isoline.pipeline.read.files import Part
        from isoline.pipeline.read.survey import look_at, survey

        source = self._job.source.model_copy(update={"encoding": "utf-8"})
        found = (survey if is_new else look_at)(
            self._job.model_copy(update={"source": source}), [Part(name, "csv", content=self._sample)]
        )
        self.layout, self.doubts = found.layout, found.doubts
