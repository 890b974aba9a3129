"""What `watch` reads from: the interface, standard input and Kafka. A growing file is in `follow.py`."""

import os
import select

import numpy as np

from isoline.models.state import State
from isoline.pipeline.job.source import KafkaSource
from isoline.pipeline.limits import MAX_LINE_BYTES
from isoline.pipeline.read.live import Lines

_PIPE_BYTES = 1 << 16


class Input:
    ended = False  # nothing more will come, or, with --until-end, nothing more is there now

    def read(self, timeout: float, size: int) -> list[Lines]:
        """Up to about `size` bytes of what has arrived, waiting up to `timeout` seconds for the first."""
        raise NotImplementedError

    def position(self) -> State:
        """What a new input needs in order to go on after the last `read`."""
        raise NotImplementedError

    def is_reachable(self) -> bool:
        """Whether events could be arriving."""
        return True

    def committed(self) -> None:
        """All that was read is now in a checkpoint."""

    def close(self) -> None:
        pass


class LineCutter:
    """Cuts bytes into numbered lines, and holds back a line that is not finished."""

    def __init__(self, source: str, row: int = 1, pending: bytes = b"") -> None:
        self.source, self.row, self.pending = source, row, pending

    def cut(self, data: bytes) -> list[Lines]:
        # Of an overlong line, only enough is kept for the parser to reject it.
        first = data.find(b"\n")
        head = (self.pending + (data if first < 0 else data[:first]))[: MAX_LINE_BYTES + 1]
        if first < 0:
            self.pending = head
            return []
        if self.row == 1:
            head = head.removeprefix(b"\xef\xbb\xbf")
        end = data.rfind(b"\n") + 1
        lines, self.pending = head + data[first:end], data[end:]
        rows = np.arange(self.row, self.row + lines.count(b"\n"))
        self.row += len(rows)
        return [Lines(self.source, rows, lines.replace(b"\r\n", b"\n") if b"\r" in lines else lines)]

    def flush(self) -> list[Lines]:
        """The last line, if it has no line break."""
        return self.cut(b"\n") if self.pending else []


class StandardInput(Input):
    def __init__(self, position: State | None) -> None:
        self._inode = os.fstat(0).st_ino
        self._cutter = LineCutter("-")
        self._left_over: list[Lines] = []
        if position and not position["ended"]:
            self._cutter = LineCutter("-", position["row"], position["pending"])
            if position["inode"] != self._inode:  # Another pipe starts with a line of its own.
                self._left_over, self._cutter = self._cutter.flush(), LineCutter("-")

    def read(self, timeout: float, size: int) -> list[Lines]:
        if self._left_over:
            lines, self._left_over = self._left_over, []
            return lines
        data = bytearray()
        # A pipe holds little, so a fast writer takes several reads to fill a block.
        while len(data) < size and select.select([0], [], [], 0 if data else timeout)[0]:
            more = os.read(0, min(size - len(data), _PIPE_BYTES))
            if not more:
                self.ended = True
                return self._cutter.cut(bytes(data)) + self._cutter.flush()
            data += more
        return self._cutter.cut(bytes(data))

    def position(self) -> State:
        cutter = self._cutter
        return {"inode": self._inode, "row": cutter.row, "pending": cutter.pending, "ended": self.ended}


class KafkaInput(Input):
    def __init__(self, source: KafkaSource, position: State | None, until_end: bool) -> None:
        from isoline.pipeline.kafka import TopicReader

        offsets, stamps = (dict(position["offsets"]), position.get("stamps", ())) if position else (None, ())
        self._reader = TopicReader(source, offsets, stamps=dict(stamps))
        self._unfinished = set(self._reader.offsets) if until_end else None
        self._is_behind = False

    def read(self, timeout: float, size: int) -> list[Lines]:
        # In a backlog one partition may be read far ahead of another, whose keys would then look silent.
        had_backlog = self._has_backlog()
        fetched = self._reader.read(timeout, size)
        self._is_behind = len(self._reader.offsets) > 1 and (had_backlog or self._has_backlog())
        if self._unfinished is not None:
            self._unfinished = {each for each in self._unfinished if not self._reader.is_at_end(each)}
            self.ended = not self._unfinished
        return [each.lines for each in fetched]

    def position(self) -> State:
        reader = self._reader
        offsets, stamps = ([*map(list, each.items())] for each in (reader.offsets, reader.stamps))
        return {"offsets": offsets, "stamps": stamps, "is_behind": self._is_behind}

    def is_reachable(self) -> bool:
        return bool(self._reader.caught_up())

    def committed(self) -> None:
        self._reader.commit(self._reader.offsets)

    def close(self) -> None:
        self._reader.close()

    def _has_backlog(self) -> bool:
        return not all(map(self._reader.is_at_end, self._reader.offsets))
