"""What to read from events and what to run on each key. Imports neither river, Numba nor Beam."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from isoline.models.classifier.options import ClassifierOptions, label_sign
from isoline.models.drift.options import DriftOptions
from isoline.models.events.keys import key_fields
from isoline.models.monitor.records import RECORD_FIELDS, carried_name
from isoline.models.options import MAX_FEATURES, ContextOptions, DetectorOptions

_CATEGORY_COLUMNS = 4  # as in kernels.context, which would import Numba
_NO_PARTS: Mapping[str, Any] = {}  # Shared, since a fleet has many keys.
_NORMAL_LABELS = frozenset({"0", "false", "f", "no", "n", "normal", "ok"})


@lru_cache(maxsize=16)
def _context_of(categorical: tuple[str, ...]) -> ContextOptions:
    return ContextOptions.model_validate({"categorical": categorical})


def _free_name(name: str) -> str:
    return f"input_{name}" if name in RECORD_FIELDS else name


class EventSpec(BaseModel):
    """The part that each field of an event plays. A subclass adds what is run on each key's events."""

    model_config = ConfigDict(extra="forbid")

    outputs: ClassVar[tuple[str, ...]] = ()  # the kinds of record besides the one for every event

    key: str | tuple[str, ...] | None = Field(
        None, description="The field, or fields, that tell streams apart: one model per value."
    )
    time: str | None = Field(None, description="The field with the event's time. Default: input order.")
    features: tuple[str, ...] | None = Field(
        None, min_length=1, max_length=MAX_FEATURES, description="Default: every other numeric field."
    )
    ignore: tuple[str, ...] = Field((), description="Fields that are not features.")
    keep: tuple[str, ...] = Field((), description="Fields to copy into the records. They are not features.")
    label: str | None = Field(None, description="The field with the true answer. It is not a feature.")

    @field_validator("key", mode="before")
    @classmethod
    def _one_or_several_names(cls, key: Any) -> Any:
        if key is None or isinstance(key, str):
            return key
        if not isinstance(key, list | tuple) or not all(isinstance(name, str) for name in key):
            raise ValueError(f"should be text (put it in quotes) or a list of texts, not {key!r:.80}")
        if not key or len(set(key)) < len(key):
            raise ValueError("name at least one field, and each only once")
        return key if len(key) > 1 else key[0]

    @model_validator(mode="after")
    def _fields_fit_together(self) -> Self:
        self.time = self.time or self.context.time
        if self.context.seasonality and self.time is None:
            raise ValueError("seasonality needs the events' time: set time")
        others = dict.fromkeys(self.key_columns, "the key") | dict.fromkeys(self.ignore, "ignored")
        parts = {self.time: "the time", self.label: "the label"} | others
        for name in self.features or ():
            if name in parts:
                raise ValueError(f"{name!r} is {parts[name]}, so take it out of features")
        if len(set(self.features or ()) - set(self.context.categorical)) > self.max_features:
            raise ValueError(
                f"with these lags and categorical fields, the limit is {self.max_features} features"
            )
        return self

    @property
    def key_columns(self) -> tuple[str, ...]:
        if isinstance(self.key, tuple):
            return self.key
        return (self.key,) if self.key else ()

    @property
    def key_fields(self) -> tuple[str, ...]:
        """The fields in which records show the parts of a key of several columns."""
        return tuple(map(_free_name, self.key)) if isinstance(self.key, tuple) else ()

    def key_parts(self, key: str) -> Mapping[str, Any]:
        """The values of `key_fields`."""
        if not isinstance(self.key, tuple):
            return _NO_PARTS
        values = key_fields(self.key, key)
        return {_free_name(column): values.get(column) for column in self.key}

    @property
    def incident_fields(self) -> dict[str, str]:
        """The fields in which incidents show the kept ones, each with its name in scores and alarms."""
        return {_free_name(name): carried_name(name) for name in self.keep if name not in self.key_columns}

    @property
    def context(self) -> ContextOptions:
        """The model's options that bear on reading: categorical fields, and the zone of naive times."""
        raise NotImplementedError

    @property
    def max_features(self) -> int:
        """How many numeric fields one key may have."""
        context = self.context
        return (MAX_FEATURES - _CATEGORY_COLUMNS * len(context.categorical)) // (context.lags + 1)

    def label_sign(self, label: Any) -> int:
        """+1 for an anomaly or the positive class, -1 for the other, 0 for no label. May raise ValueError."""
        raise NotImplementedError


class DriftSpec(DriftOptions):
    """The drift test of each key."""

    # Saved models hold what was learned from the reference, so it is no part of a saved spec.
    reference: Any = Field(
        None, exclude=True, repr=False, description="A table, or files, to compare every window with."
    )
    categorical: tuple[str, ...] = Field(
        (), description="With detector: null, the fields whose values are labels, not amounts."
    )


class MonitorSpec(EventSpec):
    """A detector, incidents and drift for each key."""

    outputs: ClassVar[tuple[str, ...]] = ("alarms", "incidents", "drift", "fits")

    detector: DetectorOptions | None = Field(
        default_factory=lambda: DetectorOptions.model_validate({}), description="null looks for drift alone."
    )
    drift: DriftSpec | None = Field(
        default_factory=lambda: DriftSpec.model_validate({}), description="null turns drift detection off."
    )
    on_drift: Literal["report", "adapt"] = Field(
        "report", description="adapt: the detector forgets the old regime after a drift."
    )
    learn: bool = Field(True, description="false: score against the saved models, and do not change them.")
    silence: bool = Field(True, description="Open an incident when a key with a regular rhythm stops.")

    @field_validator("drift", mode="before")
    @classmethod
    def _from_options(cls, drift: Any) -> Any:
        return dict(drift) if isinstance(drift, DriftOptions) else drift

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.detector is None and self.drift is None:
            raise ValueError("detector: null and drift: null leave nothing to look for: keep one of them")
        if self.detector is not None and self.drift is not None and self.drift.categorical:
            raise ValueError("drift.categorical is for detector: null: move it to detector.categorical")
        if self.on_drift == "adapt" and (self.detector is None or not self.learn):
            raise ValueError("on_drift: adapt needs a detector that learns")
        if self.on_drift == "adapt" and self.drift is None:
            raise ValueError("on_drift: adapt needs drift detection, which drift: null turns off")
        if self.drift is not None and self.drift.duration and self.time is None:
            raise ValueError("a drift window of time needs the events' time: set time")
        return self

    @property
    def context(self) -> ContextOptions:
        return self.detector or _context_of(self.drift.categorical if self.drift else ())

    def label_sign(self, label: Any) -> int:
        return -1 if str(label).strip().lower() in _NORMAL_LABELS else -label_sign(label, positive=0)


class ClassifierSpec(EventSpec):
    """A classifier for each key."""

    outputs: ClassVar[tuple[str, ...]] = ("fits",)

    classifier: ClassifierOptions = Field(default_factory=lambda: ClassifierOptions.model_validate({}))

    @model_validator(mode="after")
    def _has_label(self) -> Self:
        if not self.label:
            raise ValueError("a classifier learns from labels: set label to the field that holds them")
        return self

    @property
    def context(self) -> ContextOptions:
        return self.classifier

    def label_sign(self, label: Any) -> int:
        return label_sign(label, self.classifier.positive)


class RunOptions(BaseModel):
    """How a job's models are fed, started and ended."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    start_from: str | None = Field(None, description="A folder of saved models to start from.")
    save_models: str | None = Field(None, description="A folder to save each key's final model in.")
    shards: int = Field(
        1, ge=1, le=1024, description="Models per key, each with a random share of its events."
    )
    key_groups: int | None = Field(
        None,
        ge=0,
        le=65536,
        description="Beam, unbounded input: keys share state in this many groups. 0 keeps each apart. "
        "Default: 128, or 1 on a local runner.",
    )
    order: Literal["time", "arrival"] = Field(
        "time", description="Unbounded input: wait for the watermark, or handle events as they come."
    )
    allowed_delay: float = Field(
        0,
        ge=0,
        le=1e9,
        description="Unbounded input: seconds to wait beyond the watermark for earlier events.",
    )
    max_buffer: int = Field(
        100_000, ge=1, description="Unbounded input: the most events of one key that wait for the watermark."
    )
    idle_expiry: float | None = Field(
        None,
        gt=0,
        le=1e9,
        description="Unbounded input: seconds without an event after which a key is forgotten.",
    )

    @model_validator(mode="after")
    def _models_are_not_overwritten(self) -> Self:
        if self.start_from and self.start_from.rstrip("/") == (self.save_models or "").rstrip("/"):
            raise ValueError(
                "save_models must differ from start_from: a retry would learn the same events twice"
            )
        return self
