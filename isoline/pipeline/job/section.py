"""What the sections of a job file share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

Text = Annotated[str, Field(min_length=1)]
Paths = Annotated[
    Annotated[tuple[Text, ...], Field(min_length=1)],
    BeforeValidator(
        lambda value: (value,) if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class KafkaCluster(Section):
    servers: Text = Field(description="Bootstrap servers, as host:port,host:port.")
    options: dict[str, str | bool | int] = Field(
        default={},
        repr=False,
        description="librdkafka properties. ${NAME} in a value is read from the environment.",
    )
