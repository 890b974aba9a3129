"""The sections that say where records, checkpoints and metrics go."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from isoline.pipeline.job.endpoint import Endpoint
from isoline.pipeline.job.section import KafkaCluster, Section, Text

OutputName = Literal["alarms", "incidents", "drift", "fits", "rejected", "scores", "predictions"]


class KafkaOutput(KafkaCluster):
    topics: dict[OutputName, Text] = Field(min_length=1, description="The topic for each output to publish.")


class PubSubOutput(Section):
    topics: dict[OutputName, Annotated[str, Field(pattern=r"^projects/[^/]+/topics/[^/]+$")]] = Field(
        min_length=1, description="projects/PROJECT/topics/NAME for each output to publish."
    )


class OutputSection(Section):
    path: Text | None = Field(default=None, description="The folder for the records and summary.json.")
    format: Literal["jsonl", "parquet"] = Field(
        default="jsonl", description="The format of the records in path."
    )
    scores: bool = Field(default=False, description="Write a record for every event, not only for alarms.")
    every: float = Field(60, gt=0, description="`run` on a stream: seconds of records in each file.")
    kafka: KafkaOutput | None = None
    pubsub: PubSubOutput | None = None
    alertmanager: Endpoint | None = Field(default=None, description="Live jobs: send incidents as alerts.")
    webhook: Endpoint | None = Field(default=None, description="Live jobs: post each incident record.")

    @model_validator(mode="after")
    def _goes_somewhere(self) -> Self:
        if self.path is None and self.kafka is None and self.pubsub is None:
            self.path = "out"
        return self


class Checkpoint(Section):
    path: Text | None = Field(default=None, description="A local folder. Default: OUTPUT/checkpoint.")
    every: float = Field(default=10, gt=0, description="Seconds between checkpoints.")
    memory: float | None = Field(
        default=None,
        gt=0,
        description="Megabytes of models to keep in memory. The rest wait in the checkpoint. "
        "Default: from 1,250 to 4,500, by the keys and the machine.",
    )


class Metrics(Section):
    port: int = Field(ge=1, le=65535, description="Serve Prometheus metrics on this port.")
    host: Text = Field(default="127.0.0.1", description="The address to listen on.")
