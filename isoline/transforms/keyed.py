"""The public transforms: one model for each key, on bounded or unbounded input."""

import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import apache_beam as beam
import orjson
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints

from isoline.models.monitor import saved_models
from isoline.models.monitor.records import Output, Record
from isoline.models.monitor.spec import ClassifierSpec, EventSpec, MonitorSpec, RunOptions
from isoline.transforms import model_files
from isoline.transforms.bounded import ProcessGroup
from isoline.transforms.packing import PackBlocks, Stream
from isoline.transforms.spill import Spill
from isoline.transforms.unbounded import REJECTED, ProcessStream


class Collections(dict[str, beam.PCollection]):
    """PCollections by name, also as attributes. Those with a record per event are built on first use."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.on_demand: dict[str, Callable[[], beam.PCollection]] = {}

    def __missing__(self, name: str) -> beam.PCollection:
        self[name] = self.on_demand[name]()
        return self[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self.on_demand

    def __getattr__(self, name: str) -> beam.PCollection:
        if name == "on_demand" or name not in self:
            known = ", ".join(dict.fromkeys([*self, *vars(self).get("on_demand", ())]))
            raise AttributeError(f"there is no output {name!r}: the outputs are {known}")
        return self[name]


class KeyedTransform(beam.PTransform):
    """Packs events into blocks, brings each key's blocks to its model, and sorts the records by kind."""

    spec_class: ClassVar[type[EventSpec]]
    per_event: ClassVar[tuple[str, str]]  # the outputs with every event: as records, and as Arrow batches

    def __init__(self, spec: EventSpec | None = None, *, spill_to: str | None = None, **options: Any) -> None:
        """On FnApiRunner, bounded input waits on disk: in the folder `spill_to`, or in a temporary one."""
        super().__init__()
        self.spill_to = spill_to
        # A job file's model has fields of both kinds, and more.
        given = {name: value for name, value in spec or () if name in self.spec_class.model_fields}
        run = {name: value for name, value in spec or () if name in RunOptions.model_fields}
        for name, value in options.items():
            (run if name in RunOptions.model_fields else given)[name] = value
        self.spec, self.options = self.spec_class(**given), RunOptions(**run)
        if self.options.shards > 1 and self.spec.context.lags:
            raise ValueError("lags need a key's events in one sequence, so they cannot be used with shards")

    def default_type_hints(self) -> IOTypeHints:
        # Beam would read them from `expand`, and warn that it does not know `Collections`.
        return IOTypeHints.empty()

    def expand(self, events: beam.PCollection) -> Collections:
        spec, options, bounded = self.spec, self.options, events.is_bounded
        if options.start_from:
            model_files.require_models(options.start_from)
        if not events.windowing.is_default():
            events = events | "OneWindow" >> beam.WindowInto(GlobalWindows())
        # Plain steps pick the records apart, since DaskRunner ignores tagged outputs.
        packer = PackBlocks(spec, options.shards, stamped=not bounded)
        packed = events | "Pack" >> beam.ParDo(packer).with_output_types(Any)
        on_fn_api = isinstance(events.pipeline.runner, FnApiRunner)
        # On live input FnApiRunner never gets past a Flatten, so rejected records travel with the blocks.
        in_line = on_fn_api and not bounded
        pick = _blocks_and_rejected if in_line else _blocks
        blocks = packed | "Blocks" >> beam.FlatMap(pick).with_output_types(tuple[Stream, bytes])
        if bounded:
            folder = self.spill_to or (_scratch_folder(events.pipeline) if on_fn_api else None)
            if folder:
                blocks = blocks | "Spill" >> beam.ParDo(Spill(folder)).with_output_types(tuple[Stream, Any])
            groups = blocks | "Group" >> beam.GroupByKey()
            results = groups | "ProcessGroup" >> beam.ParDo(ProcessGroup(spec, options, spilled=bool(folder)))
        else:
            # On live input FnApiRunner fires every timer after every bundle, and it mixes up the timers
            # of two transforms.
            has_watermark = not on_fn_api
            if not has_watermark and (options.idle_expiry or options.save_models):
                raise ValueError(
                    "idle_expiry and save_models need watermarks, which FnApiRunner lacks on a stream: "
                    "use PrismRunner or BundleBasedDirectRunner"
                )
            results = blocks | "ProcessStream" >> beam.ParDo(ProcessStream(spec, options, has_watermark))
        rejected = results | "Refused" >> beam.FlatMap(_records, "rejected")
        if not in_line:
            unread = packed | "Unread" >> beam.FlatMap(_rejected)
            rejected = (unread, rejected) | "Rejected" >> beam.Flatten()
        outputs = Collections({"rejected": rejected})
        for kind in (*spec.outputs, "timeline") if bounded else spec.outputs:
            outputs[kind] = results | kind.title() >> beam.FlatMap(_records, kind)
        (records, batches), label = self.per_event, self.label
        outputs.on_demand[records] = lambda: results | f"{label}.{records}" >> beam.FlatMap(_event_records)
        outputs.on_demand[batches] = lambda: results | f"{label}.{batches}" >> beam.FlatMap(_event_batch)
        outputs.on_demand["counts"] = lambda: results | f"{label}.counts" >> beam.Map(_event_count)
        if bounded:
            outputs.on_demand["models"] = lambda: results | f"{label}.models" >> beam.FlatMap(_models)
        return outputs


class Monitor(KeyedTransform):
    """Alarms, incidents and drift for each key of a PCollection of dicts, Beam Rows or Arrow batches.

    Takes the fields of `MonitorSpec` and `RunOptions` as keywords. The outputs are `alarms`, `incidents`,
    `drift`, `fits`, `rejected`, `scores`, `score_batches` (Arrow) and, on bounded input, `timeline` and
    `models`, which has (key, severity of its worst incident, file name, bytes) for each final model.
    """

    spec_class = MonitorSpec
    per_event = ("scores", "score_batches")


class Classify(KeyedTransform):
    """Predicts every event with its key's `KernelClassifier`, which then learns it if it has a label.

    Takes the fields of `ClassifierSpec` and `RunOptions` as keywords. The outputs are `predictions`,
    `prediction_batches` (Arrow), `fits`, `rejected` and, on bounded input, `timeline` and `models`.
    """

    spec_class = ClassifierSpec
    per_event = ("predictions", "prediction_batches")


def _scratch_folder(pipeline: beam.Pipeline) -> str:
    """A private folder that lasts as long as the pipeline object."""
    folder = tempfile.mkdtemp(prefix="isoline-")
    weakref.finalize(pipeline, shutil.rmtree, folder, ignore_errors=True)
    return folder


def _blocks(item: Any) -> Iterable[Any]:
    return () if isinstance(item, list) else (item,)


def _blocks_and_rejected(item: Any) -> Iterable[Any]:
    return ((REJECTED, orjson.dumps(item)),) if isinstance(item, list) else (item,)


def _rejected(item: Any) -> Iterable[Record]:
    return item if isinstance(item, list) else ()


def _records(output: Output, kind: str) -> Iterable[Record]:
    return output.records.get(kind, ())


def _event_records(output: Output) -> Iterable[Record]:
    return () if output.table is None else output.table.to_records()


def _event_batch(output: Output) -> Iterable[Any]:
    return () if output.table is None else (output.table.to_arrow(),)


def _event_count(output: Output) -> int:
    return 0 if output.table is None else len(output.table)


def _models(output: Output) -> Iterator[tuple[str, float, str, bytes]]:
    for final in output.records.get("models", ()):
        model = final["processor"]
        yield model.key, final["severity"], saved_models.file_name(model.key, model.shard), model.to_bytes()
