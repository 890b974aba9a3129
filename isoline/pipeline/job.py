"""The job file: where events come from, what runs on them, and where the records go."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from isoline.models.classifier.options import ClassifierOptions
from isoline.models.drift.options import DriftOptions
from isoline.models.monitor.spec import ClassifierSpec, EventSpec, MonitorSpec, RunOptions
from isoline.models.options import ContextOptions
from isoline.pipeline.streams_job import (
    Checkpoint,
    KafkaOutput,
    KafkaSource,
    Metrics,
    PubSubOutput,
    PubSubSource,
    Text,
)

TIME_FORMATS = (
    "iso",
    "day-first",
    "month-first",
    "year-first",
    "epoch-seconds",
    "epoch-milliseconds",
    "spreadsheet",
)


def _known_time_format(name: str) -> str:
    if name not in TIME_FORMATS and "%" not in name:
        raise ValueError(f"use one of {', '.join(TIME_FORMATS)}, or a pattern such as '%d %b %Y %H:%M'")
    return name


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"{name!r} is not an encoding: try utf-8, utf-16 or cp1252") from None
    return name


def _one_character(text: str) -> str:
    text = "\t" if text in ("tab", r"\t") else text
    if len(text) != 1 or not text.isascii() or text in '"\r\n\0':
        raise ValueError('give one character, such as ";", or the word tab')
    return text


Paths = Annotated[
    Annotated[tuple[Text, ...], Field(min_length=1)],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Source(_Section):
    """One of path, dataset, kafka and pubsub. The other settings are only for what cannot be detected."""

    path: Paths | None = Field(
        default=None, description="A file or glob, or a list of them. For watch, - is stdin."
    )
    dataset: Text | None = Field(
        default=None, description="A data set that comes with river, such as Shuttle."
    )
    kafka: KafkaSource | None = None
    pubsub: PubSubSource | None = None

    format: Literal["csv", "jsonl", "parquet"] | None = Field(
        default=None, description="Default: by file name."
    )
    encoding: Annotated[str, AfterValidator(_known_encoding)] = Field(
        default="utf-8", description="The encoding of text files."
    )
    delimiter: Annotated[str, AfterValidator(_one_character)] | None = Field(
        default=None, description="The character between the fields of a CSV file."
    )
    skip_rows: int | None = Field(
        default=None, ge=0, le=1000, description="Lines above the header of a CSV file."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark of numbers in text."
    )
    time_format: Annotated[str, AfterValidator(_known_time_format)] | None = Field(
        default=None, description=f"{', '.join(TIME_FORMATS)}, or a strptime pattern."
    )

    @model_validator(mode="after")
    def _exactly_one(self) -> Self:
        if sum(origin is not None for origin in (self.path, self.dataset, self.kafka, self.pubsub)) != 1:
            raise ValueError("set exactly one of path, dataset, kafka and pubsub")
        return self

    @property
    def is_stream(self) -> bool:
        return self.kafka is not None or self.pubsub is not None


class Output(_Section):
    path: Text | None = Field(default=None, description="The folder for the records and summary.json.")
    format: Literal["jsonl", "parquet"] = Field(
        default="jsonl", description="The format of the records in path."
    )
    scores: bool = Field(default=False, description="Write a record for every event, not only for alarms.")
    every: float = Field(60, gt=0, description="`run` on a stream: seconds of records in each file.")
    kafka: KafkaOutput | None = None
    pubsub: PubSubOutput | None = None

    @model_validator(mode="after")
    def _goes_somewhere(self) -> Self:
        if self.path is None and self.kafka is None and self.pubsub is None:
            self.path = "out"
        return self


class Drift(DriftOptions):
    reference: Paths | None = Field(
        default=None, description="Files to compare every window with. Default: learned from the stream."
    )


class _Origin(_Section):
    source: Source = Field(description="Where events come from, such as {path: data.csv}.")


class Job(RunOptions, MonitorSpec, _Origin):
    """An Isoline job."""

    drift: Drift | None = Field(default_factory=Drift, description="null turns drift detection off.")
    classifier: ClassifierOptions | None = Field(
        default=None, description="Predict the label, in place of finding anomalies."
    )
    output: Output = Field(default_factory=Output, description="Default: {path: out}.")
    checkpoint: Checkpoint = Field(default_factory=Checkpoint, description="For `isoline watch`.")
    metrics: Metrics | None = Field(default=None, description="For `isoline watch`.")
    beam: dict[str, Any] = Field(default={}, description="Beam pipeline options, such as runner.")

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if self.drift and self.drift.reference and self.start_from:
            raise ValueError("drift.reference: saved models bring their own, so remove it or start_from")
        return self

    @model_validator(mode="after")
    def _one_kind_of_model(self) -> Self:
        if self.classifier is not None:
            for name in sorted(self.model_fields_set & {"detector", "drift", "on_drift"}):
                raise ValueError(
                    f"{name}: a job with a classifier finds no anomalies: make that a second job"
                )
            if not self.label:
                raise ValueError("label: a classifier learns from labels: name the column that holds them")
        if self.shards > 1 and self.context.lags:
            raise ValueError("shards: lags need a key's events in one sequence: remove one of the two")
        return self

    @model_validator(mode="after")
    def _topics_have_records(self) -> Self:
        for name, sink in ("kafka", self.output.kafka), ("pubsub", self.output.pubsub):
            for kind in sorted({*sink.topics} - {*self.kinds, self.per_event}) if sink else ():
                raise ValueError(f"output.{name}.topics: this job has no {kind}")
        return self

    @property
    def per_event(self) -> str:
        """The kind of record that there is one of for every event."""
        return "scores" if self.classifier is None else "predictions"

    @property
    def kinds(self) -> list[str]:
        """The kinds of record that go to files."""
        every_event = self.output.scores or self.classifier is not None
        return [*self.spec().outputs, "rejected", *([self.per_event] if every_event else [])]

    @property
    def context(self) -> ContextOptions:
        return self.classifier or self.detector

    def spec(self) -> EventSpec:
        """What runs on each key's events, without the job's input and output."""
        if self.classifier is not None:
            return ClassifierSpec(**_settings(self, ClassifierSpec))
        drift = self.drift and DriftOptions(**_settings(self.drift, DriftOptions))
        return MonitorSpec.model_validate(_settings(self, MonitorSpec) | {"drift": drift})

    def run_options(self) -> dict[str, Any]:
        """The keyword arguments for the Beam transform."""
        return _settings(self, RunOptions)


def _settings(section: BaseModel, base: type[BaseModel]) -> dict[str, Any]:
    return {name: getattr(section, name) for name in base.model_fields}
