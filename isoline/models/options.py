"""The models' settings and limits. Job files share them, so this imports neither river nor Numba."""

from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

MAX_FEATURES = 1024
MAX_RESERVOIR = 16384
MAX_LAGS = 256
MAX_FREQUENCIES = 16384
WARM_UP = 64

Options = TypeVar("Options", bound=BaseModel)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone: use an IANA name such as Europe/Paris") from None
    return name


class ContextOptions(BaseModel):
    """What a model knows about an event besides its numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    lags: int = Field(0, ge=0, le=MAX_LAGS, description="Earlier values of each feature to see with it.")
    seasonality: Literal["day", "week"] | None = Field(
        None, description="Compare with the same time of day, or the same time and day of the week."
    )
    timezone: Annotated[str, AfterValidator(_known_zone)] = Field(
        "UTC", description="The IANA time zone whose clock the seasons follow."
    )
    time: str | None = Field(None, description="The field that holds the event's time.")
    categorical: tuple[str, ...] = Field((), description="Fields whose values are labels, not amounts.")


class KernelOptions(BaseModel):
    """What the detector and the classifier share."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    reservoir_size: int = Field(1024, ge=WARM_UP, le=MAX_RESERVOIR, description="Events kept for fitting.")
    fourier_features: int = Field(
        256, ge=0, le=MAX_FREQUENCIES, description="Random frequencies; 0 scores every event exactly."
    )
    seed: int = Field(0, ge=0, lt=2**63)
    lam: float | None = Field(None, gt=0, description="The regularisation λ.")
    bandwidth_constant: float | None = Field(
        None, ge=1e-6, description="c in σ = c · n^(−rate), in scaled units."
    )
    bandwidth_rate: float | None = Field(None, ge=0, le=1, description="Default: 3/(4 + 3d).")
    half_life: float | None = Field(None, ge=16, description="Events after which an event counts half.")
    refit_every: int | None = Field(None, ge=1, description="Events between refits. Default: by turnover.")


class DetectorOptions(KernelOptions, ContextOptions):
    """The arguments of `LevelSetDetector`."""

    alarm_rate: float = Field(0.001, ge=1e-9, le=0.5, description="The share of normal events that alarm.")
    level: float | None = Field(None, gt=0, description="Alarm below this density, in the data's units.")
    nu: float | None = Field(None, gt=0, le=1, description="The SVM's ν. Default: 0.9.")
    accept_after: int | None = Field(
        1000, ge=WARM_UP, description="Events after which a burst is the new normal; null for never."
    )
    contamination: float = Field(0.0, ge=0, le=0.5, description="The share of events to leave out of fits.")
    direction: dict[str | int, Literal["up", "down"]] | None = Field(
        None, description="Features that alarm only on a rise, or only on a fall."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.nu is not None and self.lam is not None:
            raise ValueError("set nu or lam, not both")
        if self.level is not None and self.lam is not None and self.level >= 2 * self.lam:
            raise ValueError("level must be below 2 * lam, where the fitted density is cut off")
        return self


def validated(options: type[Options], arguments: dict[str, Any]) -> Options:
    """Check a constructor's arguments, with a one-line error that names the first bad one."""
    try:
        return options.model_validate({name: arguments[name] for name in options.model_fields})
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise ValueError(f"{problem['loc'][0]}: {message}" if problem["loc"] else message) from None
