"""The `source` section: where events come from."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from isoline.models.durations import duration_text, seconds_in
from isoline.pipeline.job.endpoint import Endpoint
from isoline.pipeline.job.section import KafkaCluster, Paths, Section, Text

SERIES, TIME, VALUE = "series", "time", "value"  # the columns of events from Prometheus

_LONGEST = "3650d"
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


class KafkaSource(KafkaCluster):
    topic: Text = Field(description="A topic whose messages are JSON objects.")
    start: Literal["earliest", "latest"] = Field(
        default="earliest", description="Where a job with no saved position begins."
    )
    group: Text | None = Field(
        default=None, description="A consumer group to commit offsets to, and to begin from if it has some."
    )


class PubSubSource(Section):
    subscription: str = Field(
        pattern=r"^projects/[^/]+/subscriptions/[^/]+$",
        description="projects/PROJECT/subscriptions/NAME, whose messages are JSON objects.",
    )
    time_attribute: Text | None = Field(
        default=None, description="The attribute that drives the watermark. Default: the publish time."
    )
    id_attribute: Text | None = Field(
        default=None, description="Dataflow: an attribute that is unique to each event, to drop retries by."
    )


def _duration(value: object) -> str:
    text = "0s" if value in (0, "0s") else duration_text(value)
    if text is None:
        raise ValueError("give a duration such as 30s, 5m, 1h or 14d")
    if seconds_in(text) > seconds_in(_LONGEST):
        raise ValueError(f"the limit is {_LONGEST}")
    return text


class PrometheusSource(Endpoint):
    query: Text = Field(max_length=16384, description="PromQL. Each of its label sets is a key.")
    step: Annotated[str, BeforeValidator(_duration)] = Field(
        default="1m", description="The time between a key's events."
    )
    history: Annotated[str, BeforeValidator(_duration)] = Field(
        default="14d", description="How far back `run` and `backtest` read, and `watch` first learns."
    )

    @model_validator(mode="after")
    def _time_passes(self) -> Self:
        if not self.step_seconds:
            raise ValueError("step must be at least 1s")
        return self

    @property
    def step_seconds(self) -> int:
        return seconds_in(self.step)

    @property
    def history_seconds(self) -> int:
        return seconds_in(self.history)


class Source(Section):
    """One of path, dataset, kafka, pubsub and prometheus. The rest is for what cannot be detected."""

    path: Paths | None = Field(
        default=None, description="A file or glob, or a list of them. For watch, - is stdin."
    )
    dataset: Text | None = Field(
        default=None, description="A data set that comes with river, such as Shuttle."
    )
    kafka: KafkaSource | None = None
    pubsub: PubSubSource | None = None
    prometheus: PrometheusSource | None = None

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
        origins = self.path, self.dataset, self.kafka, self.pubsub, self.prometheus
        if sum(origin is not None for origin in origins) != 1:
            raise ValueError("set exactly one of path, dataset, kafka, pubsub and prometheus")
        return self

    @property
    def is_stream(self) -> bool:
        return self.kafka is not None or self.pubsub is not None
