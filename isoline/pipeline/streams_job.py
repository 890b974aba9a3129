"""The sections of a job file that concern live streams."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

OutputName = Literal["alarms", "incidents", "drift", "fits", "rejected", "scores", "predictions"]
Text = Annotated[str, Field(min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class KafkaCluster(_Section):
    servers: Text = Field(description="Bootstrap servers, as host:port,host:port.")
    options: dict[str, str | bool | int] = Field(
        default={}, description="librdkafka properties. ${NAME} in a value is read from the environment."
    )


class KafkaSource(KafkaCluster):
    topic: Text = Field(description="A topic whose messages are JSON objects.")
    start: Literal["earliest", "latest"] = Field(
        default="earliest", description="Where a job with no saved position begins."
    )
    group: Text | None = Field(
        default=None, description="A consumer group to commit offsets to, and to begin from if it has some."
    )


class KafkaOutput(KafkaCluster):
    topics: dict[OutputName, Text] = Field(min_length=1, description="The topic for each output to publish.")


class PubSubSource(_Section):
    subscription: str = Field(
        pattern=r"^projects/[^/]+/subscriptions/[^/]+$",
        description="projects/PROJECT/subscriptions/NAME, whose messages are JSON objects.",
    )
    time_attribute: Text | None = Field(
        default=None, description="The attribute that drives the watermark. Default: the publish time."
    )


class PubSubOutput(_Section):
    topics: dict[OutputName, Annotated[str, Field(pattern=r"^projects/[^/]+/topics/[^/]+$")]] = Field(
        min_length=1, description="projects/PROJECT/topics/NAME for each output to publish."
    )


class Checkpoint(_Section):
    path: Text | None = Field(default=None, description="A local folder. Default: OUTPUT/checkpoint.")
    every: float = Field(default=10, gt=0, description="Seconds between checkpoints.")
    memory: float = Field(
        default=1250,
        gt=0,
        description="Megabytes of models to keep in memory. The rest wait in the checkpoint.",
    )


class Metrics(_Section):
    port: int = Field(ge=1, le=65535, description="Serve Prometheus metrics on this port.")
    host: Text = Field(default="127.0.0.1", description="The address to listen on.")
