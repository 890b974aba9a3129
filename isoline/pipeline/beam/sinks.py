"""Records into files in a staging folder. Only files that a finished bundle reports are ever published."""

import heapq
import uuid
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.io.filesystems import FileSystems
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from isoline.models.history.worst import KEYS_WITH_MODELS, SHOWN_KEYS, TIMELINES, WorstKeys
from isoline.pipeline.errors import JobError
from isoline.pipeline.write.encode import arrow_table, json_lines
from isoline.pipeline.write.folder import write_bytes
from isoline.pipeline.write.tally import Tally
from isoline.transforms import spill
from isoline.transforms.histories import KeyHistories

TALLY, MODELS = "tally.json", "report-models.parquet"

_ROWS_AT_ONCE = 65536
_RECORDS_AT_ONCE = 8192


class RecordFile:
    """A file of one kind of record: Parquet if it has a schema, else JSON Lines."""

    def __init__(self, folder: str, kind: str, schema: pa.Schema | None) -> None:
        self.name = f"{kind}-{uuid.uuid4().hex}.{'jsonl' if schema is None else 'parquet'}"
        self._file = FileSystems.create(FileSystems.join(folder, self.name))
        self._schema = schema
        self._held: list[Any] = []
        self._rows = 0
        if schema is not None:
            repetitive = [name for name in ("key", "source", "label") if name in schema.names]
            self._parquet = pq.ParquetWriter(self._file, schema, use_dictionary=repetitive)

    def add(self, item: Any) -> None:
        """Add a record, or an Arrow batch of them."""
        is_batch = isinstance(item, pa.RecordBatch)
        if is_batch and self._held and item.schema != self._held[0].schema:
            self._flush()
        self._held.append(item)
        self._rows += len(item) if is_batch else 1
        if self._rows >= (_ROWS_AT_ONCE if is_batch else _RECORDS_AT_ONCE):
            self._flush()

    def close(self) -> None:
        self._flush()
        if self._schema is not None:
            self._parquet.close()
        self._file.close()

    def _flush(self) -> None:
        held, self._held, self._rows = self._held, [], 0
        if not held:
            return
        records = pa.concat_batches(held) if isinstance(held[0], pa.RecordBatch) else held
        if self._schema is None:
            self._file.write(json_lines(records))
            return
        try:
            self._parquet.write_table(arrow_table(records, self._schema))
        except pa.ArrowInvalid as error:
            raise JobError(
                f"a kept column has different types in different files ({error}): use output.format: jsonl"
            ) from None


class _Write(beam.DoFn):
    def __init__(self, folder: str, kind: str, schema: pa.Schema | None) -> None:
        self.folder, self.kind, self.schema = folder, kind, schema

    def start_bundle(self) -> None:
        self._file: RecordFile | None = None
        self._tally = Tally()

    def process(self, item: Any) -> None:
        if self._file is None:
            self._file = RecordFile(self.folder, self.kind, self.schema)
        self._file.add(item)
        self._tally.add(self.kind, item)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        if self._file is not None:
            self._file.close()
            self._tally.files.append((self.kind, self._file.name))
            yield GlobalWindows.windowed_value(self._tally)


class _KeepWorst(beam.DoFn):
    """Gives ((file, rank, stream, key), bytes) for the timelines and models of a bundle's worst keys."""

    def start_bundle(self) -> None:
        self._worst = WorstKeys()

    def process(self, histories: KeyHistories) -> None:
        histories.offer_to(self._worst)

    def finish_bundle(self) -> Iterator[WindowedValue]:
        for rank, record, model in self._worst.records():
            for file, data in (TIMELINES, json_lines([record])), (MODELS, model):
                if data:
                    yield GlobalWindows.windowed_value(((file, rank, record["id"], record["key"]), data))


def write_files(
    records: Mapping[str, beam.PCollection],
    schemas: Mapping[str, pa.Schema],
    histories: beam.PCollection,
    tallies: beam.PCollection,
    folder: str,
) -> None:
    """Write each kind of record, as Parquet if it has a schema, and then `TALLY`, which lists them."""
    receipts = [tallies]
    for kind, items in records.items():
        receipts.append(
            items
            | f"Write.{kind}" >> beam.ParDo(_Write(folder, kind, schemas.get(kind))).with_output_types(Any)
        )
    worst = histories | "KeepWorst" >> beam.ParDo(_KeepWorst()).with_output_types(tuple[Any, bytes])
    receipts.append(worst | "SpillWorst" >> beam.ParDo(spill.Spill(folder)).with_output_types(Any))
    (
        receipts
        | "Receipts" >> beam.Flatten()
        | "OneKey" >> beam.Map(lambda receipt: (0, receipt)).with_output_types(tuple[int, Any])
        | "Gather" >> beam.GroupByKey()
        | "AllReceipts" >> beam.Values()
        | "Total" >> beam.Map(_total, folder)
    )


def _total(receipts: Iterable[Any], folder: str) -> None:
    total = Tally()
    best: dict[str, list[Any]] = {TIMELINES: [], MODELS: []}
    for receipt in receipts:
        if isinstance(receipt, Tally):
            total.merge(receipt)
        else:
            best[receipt[0][0]] = heapq.nsmallest(SHOWN_KEYS, [*best[receipt[0][0]], receipt])
    write_bytes(FileSystems.join(folder, TIMELINES), b"".join(spill.fetch(at for _, at in best[TIMELINES])))
    places = best[MODELS][:KEYS_WITH_MODELS]
    models = [{"key": key, "model": b"".join(spill.fetch([at]))} for (*_, key), at in places]
    table = pa.Table.from_pylist(models, pa.schema({"key": pa.string(), "model": pa.binary()}))
    with FileSystems.create(FileSystems.join(folder, MODELS)) as file:
        pq.write_table(table, file, compression="none", use_dictionary=False, write_statistics=False)
    write_bytes(FileSystems.join(folder, TALLY), orjson.dumps(total.to_json()))
