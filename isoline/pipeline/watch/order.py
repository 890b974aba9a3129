"""The records of many keys, put back in the order of the rows that caused them."""

from collections import defaultdict
from operator import itemgetter
from typing import Any

import pyarrow as pa

from isoline.models.monitor.records import EventTable, Output, Record


class InOrder:
    """Without it, the order in a file would depend on which rows happened to be read together."""

    def __init__(self, rejected: list[Record]) -> None:
        self._tables: list[EventTable] = []
        self._placed: dict[str, list[tuple[int, Record]]] = defaultdict(list)
        self._placed["rejected"] = [(record["row"], record) for record in rejected]

    def add(self, model: Any, output: Output) -> None:
        table = output.table
        for kind, record in output.tagged():
            if "row" in record:
                row = record["row"]
            else:
                assert table is not None
                index = min(max(_caused_by(model, kind, record) - table.first_n, 0), len(table) - 1)
                row = table.block.carried["row"][index]
            self._placed[kind].append((row, record))
        if table is not None:
            self._tables.append(table)

    def by_kind(self) -> dict[str, list[Record]]:
        return {
            kind: [record for _, record in sorted(placed, key=itemgetter(0))]
            for kind, placed in self._placed.items()
        }

    def every_event(self) -> pa.RecordBatch | None:
        """The scores or predictions."""
        if len(self._tables) < 2:
            return self._tables[0].to_arrow() if self._tables else None
        return pa.concat_batches([table.to_arrow() for table in self._tables]).sort_by("row")


def _caused_by(model: Any, kind: str, record: Record) -> int:
    """The number, within its key, of the event that brought the record out."""
    if kind == "incidents":
        return record["end_n"] + (model.incidents.gap if record["status"] == "closed" else 0)
    if kind == "drift":  # A window of time is closed by the first event of the next.
        return record["end_n"] + bool(model.spec.drift.duration and not record["early"])
    return record["n"]
