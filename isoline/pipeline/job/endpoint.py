"""An HTTP service that a job reads from or sends to."""

from typing import Self

from pydantic import Field, model_validator

from isoline.pipeline.job.section import Section, Text


class Endpoint(Section):
    """${NAME} in any of these settings is read from the environment."""

    url: Text = Field(repr=False, description="An http:// or https:// address.")
    bearer_token: Text | None = Field(default=None, repr=False, description="Such as ${TOKEN}.")
    username: Text | None = Field(default=None, description="For basic authentication.")
    password: Text | None = Field(default=None, repr=False, description="Such as ${PASSWORD}.")
    ca_file: Text | None = Field(
        default=None, description="PEM certificates to trust. Default: those of the system."
    )
    client_cert: Text | None = Field(
        default=None, description="A PEM file with a client certificate and its key."
    )

    @model_validator(mode="after")
    def _one_way_to_sign_in(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("set both username and password, or neither")
        if self.bearer_token and self.username:
            raise ValueError("set bearer_token or username, not both")
        return self
