"""The models' settings and limits. Job files share them, so this imports neither river nor Numba."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, Literal, Self, TypeVar
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from isoline.models.durations import duration_text

MAX_FEATURES = 1024
MAX_RESERVOIR = 16384
MAX_LAGS = 256
MAX_FREQUENCIES = 16384
WARM_UP = 16
MIN_RESERVOIR = 64

Options = TypeVar("Options", bound=BaseModel)


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone: use an IANA name such as Europe/Paris") from None
    return name


def _patience(value: Any) -> int | str | None:
    if value is None or (duration := duration_text(value)):
        return value and duration
    with suppress(ValidationError):
        return _EVENTS.validate_python(value)
    raise ValueError(f"give {WARM_UP} or more events, or a duration such as 30m, 2h or 1d, not {value!r:.40}")


def _change(value: Any) -> float | str:
    is_share = isinstance(value, str) and value.endswith("%")
    with suppress(ValidationError):
        amount = _AMOUNT.validate_python(value[:-1].strip() if is_share else value)
        return f"{amount!r}%".replace(".0%", "%") if is_share else amount
    raise ValueError(f"give an amount such as 3, or a percentage such as 5%, not {value!r:.40}")


_EVENTS: TypeAdapter[int] = TypeAdapter(Annotated[int, Field(ge=WARM_UP, lt=2**62)])
_AMOUNT: TypeAdapter[float] = TypeAdapter(Annotated[float, Field(ge=0, allow_inf_nan=False)])
Changes = dict[str | int, float | str] | float | str | None


def _changes(value: Any) -> Changes:
    if isinstance(value, Mapping):
        return {name: _change(each) for name, each in value.items()}
    return None if value is None else _change(value)


class ContextOptions(BaseModel):
    """What a model knows about an event besides its numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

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

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    reservoir_size: int = Field(
        1024, ge=MIN_RESERVOIR, le=MAX_RESERVOIR, description="Events kept for fitting."
    )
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
    accept_after: Annotated[int | str | None, PlainValidator(_patience, int | str | None)] = Field(
        1000,
        description="Events, or a time such as 2h, after which a change is normal; null for never.",
    )
    min_change: Annotated[Changes, PlainValidator(_changes, Changes)] = Field(
        None,
        description="No smaller change alarms: an amount or a percentage, by feature or for all.",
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
