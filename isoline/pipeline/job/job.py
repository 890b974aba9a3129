"""The job file: where events come from, what runs on them, and where the records go."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from isoline.models.classifier.options import ClassifierOptions
from isoline.models.monitor.spec import ClassifierSpec, DriftSpec, EventSpec, MonitorSpec, RunOptions
from isoline.models.options import ContextOptions
from isoline.pipeline.job.output import Checkpoint, Metrics, OutputSection
from isoline.pipeline.job.section import Paths, Section
from isoline.pipeline.job.source import SERIES, TIME, VALUE, Source


class Drift(DriftSpec):
    reference: Paths | None = Field(
        default=None, description="Files to compare every window with. Default: learned from the stream."
    )


class _Origin(Section):
    source: Source = Field(description="Where events come from, such as {path: data.csv}.")


class Job(RunOptions, MonitorSpec, _Origin):
    """An Isoline job."""

    drift: Drift | None = Field(default_factory=Drift, description="null turns drift detection off.")
    classifier: ClassifierOptions | None = Field(
        default=None, description="Predict the label, in place of finding anomalies."
    )
    output: OutputSection = Field(default_factory=OutputSection, description="Default: {path: out}.")
    checkpoint: Checkpoint = Field(default_factory=Checkpoint, description="For `isoline watch`.")
    metrics: Metrics | None = Field(default=None, description="For `isoline watch`.")
    beam: dict[str, Any] = Field(default={}, description="Beam pipeline options, such as runner.")

    @model_validator(mode="before")
    @classmethod
    def _columns_of_prometheus(cls, settings: Any) -> Any:
        source = settings.get("source") if isinstance(settings, dict) else None
        if not (isinstance(source, dict) and source.get("prometheus")):
            return settings
        columns = {"key": SERIES, "time": TIME, "features": [VALUE]}
        for name, column in columns.items():
            if settings.get(name, column) != column:
                raise ValueError(
                    f"{name}: remove it: each series of the query is a key with one feature, {VALUE}. "
                    "To join series, aggregate them in the query, as with sum by (service) (...)"
                )
        return settings | columns

    @model_validator(mode="after")
    def _one_start(self) -> Self:
        if not (self.learn or self.start_from):
            raise ValueError("learn: false needs models to score against: name their folder as start_from")
        if self.drift and self.drift.reference and self.start_from:
            raise ValueError("drift.reference: saved models bring their own, so remove it or start_from")
        return self

    @model_validator(mode="after")
    def _one_kind_of_model(self) -> Self:
        if self.classifier is not None:
            for name in sorted(self.model_fields_set & {"detector", "drift", "on_drift", "learn", "silence"}):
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
        for name in "alertmanager", "webhook":
            if getattr(self.output, name) and self.classifier is not None:
                raise ValueError(f"output.{name}: a job with a classifier has no incidents to send")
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
        return self.classifier or super().context

    def spec(self) -> EventSpec:
        """What runs on each key's events, without the job's input and output."""
        if self.classifier is not None:
            return ClassifierSpec(**_settings(self, ClassifierSpec))
        drift = self.drift and self.drift.model_dump(exclude={"reference"})
        return MonitorSpec.model_validate(_settings(self, MonitorSpec) | {"drift": drift})

    def run_options(self) -> dict[str, Any]:
        """The keyword arguments for the Beam transform."""
        return _settings(self, RunOptions)


def _settings(section: BaseModel, base: type[BaseModel]) -> dict[str, Any]:
    return {name: getattr(section, name) for name in base.model_fields}
