"""The public transforms: one model for each key, on bounded or unbounded input."""

import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, ClassVar, cast

import apache_beam as beam
import orjson
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, DirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints

from isoline.models.monitor import saved_models
from isoline.models.monitor.coverage import Coverage
from isoline.models.monitor.records import Output, Record
from isoline.models.monitor.reference import reference_models
from isoline.models.monitor.spec import ClassifierSpec, EventSpec, MonitorSpec, RunOptions
from isoline.transforms import model_files
from isoline.transforms.beam_internals import flat_map
from isoline.transforms.bounded import HISTORIES, ProcessGroup
from isoline.transforms.histories import KeyHistories
from isoline.transforms.mixed import Stream
from isoline.transforms.model_state import StreamStep
from isoline.transforms.packing import PackBlocks
from isoline.transforms.spill import Spill
from isoline.transforms.unbounded import REJECTED, ProcessStream

_LOCAL_RUNNERS = (FnApiRunner, BundleBasedDirectRunner, DirectRunner)
# A worker holds one group's bounded input at a time. Each group of a stream costs a fixed time for each tick.
_BOUNDED_GROUPS_ON_ONE_MACHINE, _BOUNDED_GROUPS, _UNBOUNDED_GROUPS = 128, 4096, 128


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
        self._pinned: dict[str, bytes] = {}
        if isinstance(self.spec, MonitorSpec) and (drift := self.spec.drift) and drift.reference is not None:
            if self.options.start_from:
                raise ValueError("drift.reference: saved models bring their own, so remove it or start_from")
            for key, model in reference_models(self.spec).items():
                self._pinned[saved_models.file_name(key)] = model.to_bytes()
            self.spec.drift = drift.model_copy(update={"reference": None})  # Workers need only the models.

    def default_type_hints(self) -> IOTypeHints:
        # Beam would read them from `expand`, and warn that it does not know `Collections`.
        return IOTypeHints.empty()

    def expand(self, events: beam.PCollection) -> Collections:
        spec, bounded = self.spec, events.is_bounded
        if self.options.start_from:
            model_files.require_models(self.options.start_from, spec)
        if not events.windowing.is_default():
            events = events | "OneWindow" >> beam.WindowInto(GlobalWindows())
        results, outputs = self._run_bounded(events) if bounded else self._run_unbounded(events)
        pickers: dict[str, Any] = dict(zip(self.per_event, (_event_records, _event_batch), strict=True))
        pickers["counts"] = _event_count
        if bounded:
            pickers |= {"timeline": _timelines, "models": _models, HISTORIES: _histories}
        for name, picker in pickers.items():
            outputs.on_demand[name] = partial(results.apply, f"{self.label}.{name}" >> flat_map(picker))
        return outputs

    def _run_bounded(self, events: beam.PCollection) -> tuple[beam.PCollection, Collections]:
        """The models' outputs, and their records by kind."""
        runner = events.pipeline.runner
        groups = _BOUNDED_GROUPS_ON_ONE_MACHINE if isinstance(runner, _LOCAL_RUNNERS) else _BOUNDED_GROUPS
        packed, blocks = self._pack(events, groups, _blocks)
        folder = self.spill_to or (_scratch(events.pipeline) if isinstance(runner, FnApiRunner) else None)
        if folder:
            blocks = blocks | "Spill" >> beam.ParDo(Spill(folder)).with_output_types(tuple[Stream, Any])
        coverage = (
            packed
            | "Coverages" >> flat_map(only, Coverage).with_output_types(Any)
            | "Coverage" >> beam.CombineGlobally(Coverage.merged).without_defaults().with_output_types(Any)
        )
        process = beam.ParDo(
            ProcessGroup(self.spec, self.options, self._pinned, bool(folder)), beam.pvalue.AsList(coverage)
        )
        results = blocks | "Group" >> beam.GroupByKey() | "ProcessGroup" >> process
        return results, _with_unread(self._picked_apart(results), packed)

    def _run_unbounded(self, events: beam.PCollection) -> tuple[beam.PCollection, Collections]:
        options, runner = self.options, events.pipeline.runner
        # On live input FnApiRunner fires every timer after every bundle, and never gets past a Flatten.
        has_watermark = not isinstance(runner, FnApiRunner)
        if not has_watermark and (options.idle_expiry or options.save_models):
            raise ValueError(
                "idle_expiry and save_models need watermarks, which FnApiRunner lacks on a stream: "
                "use PrismRunner or BundleBasedDirectRunner"
            )
        groups = options.key_groups
        if groups is None:
            groups = 1 if isinstance(runner, _LOCAL_RUNNERS) else _UNBOUNDED_GROUPS
        packed, blocks = self._pack(events, groups, _blocks if has_watermark else _blocks_and_rejected)
        # The name says how state is filed, so that a runner refuses an update that would not find it.
        name = "ProcessStream" + f".{groups}groups" * (groups > 0)
        name += f".{options.shards}shards" * (options.shards > 1)
        step = StreamStep(self.spec, options, self._pinned, has_watermark, uuid.uuid4().hex)
        process = beam.ParDo(ProcessStream(step, is_tagged=groups > 0))
        if groups:  # Every further step would cost time on every tick.
            kinds = ("rejected", *self.spec.outputs)
            tagged = blocks | name >> process.with_outputs(*kinds, main="results")
            results, outputs = tagged.results, Collections({kind: tagged[kind] for kind in kinds})
        else:  # An update of a job of format 1 must find the steps that it had.
            results = blocks | name >> process.with_output_types(Output)
            outputs = self._picked_apart(results)
        return results, _with_unread(outputs, packed) if has_watermark else outputs

    def _picked_apart(self, results: beam.PCollection) -> Collections:
        """By plain steps, since DaskRunner ignores tagged outputs."""
        labels = {"rejected": "Refused"} | {kind: kind.title() for kind in self.spec.outputs}
        return Collections(
            {kind: results | label >> flat_map(_records, kind) for kind, label in labels.items()}
        )

    def _pack(self, events: beam.PCollection, groups: int, pick: Any) -> tuple[Any, Any]:
        packer = PackBlocks(self.spec, self.options.shards, groups, stamped=not events.is_bounded)
        packed = events | "Pack" >> beam.ParDo(packer).with_output_types(Any)
        return packed, packed | "Blocks" >> flat_map(pick).with_output_types(tuple[Stream, bytes])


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


def own_fields(spec: EventSpec, kind: str, carried: dict[str, Any], text: Any) -> dict[str, Any]:
    """The types of the fields that a job adds to this kind of record, given those of the carried columns."""
    fields = {} if kind == "rejected" else dict.fromkeys(spec.key_fields, text)
    if kind == "incidents":
        return fields | {name: carried[column] for name, column in spec.incident_fields.items()}
    return fields | carried if kind in ("alarms", "scores", "predictions") else fields


def only(item: Any, kind: type) -> Iterable[Any]:
    return (item,) if isinstance(item, kind) else ()


def _with_unread(outputs: Collections, packed: beam.PCollection) -> Collections:
    unread = packed | "Unread" >> flat_map(_rejected)
    outputs["rejected"] = (unread, outputs["rejected"]) | "Rejected" >> beam.Flatten()
    return outputs


def _scratch(pipeline: beam.Pipeline) -> str:
    """A private folder that lasts as long as the pipeline object."""
    folder = tempfile.mkdtemp(prefix="isoline-")
    weakref.finalize(pipeline, shutil.rmtree, folder, ignore_errors=True)
    return folder


def _blocks(item: Any) -> Iterable[Any]:
    return only(item, tuple)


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


def _event_count(output: Output) -> Iterable[int]:
    return () if output.table is None else (len(output.table),)


def _histories(output: Output) -> Iterable[KeyHistories]:
    return cast(list[KeyHistories], output.records.get(HISTORIES, []))


def _timelines(output: Output) -> Iterator[Record]:
    return (timeline.record() for batch in _histories(output) for timeline in batch.timelines())


def _models(output: Output) -> Iterator[tuple[str, float, str, bytes]]:
    for batch in _histories(output):
        for model, timeline in zip(batch.processors, batch.timelines(), strict=True):
            name = saved_models.file_name(model.key, model.shard)
            yield model.key, timeline.severity, name, model.to_bytes()
