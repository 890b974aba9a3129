"""Which changes to a spec keep a saved model, and what to say when saved state cannot be used."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError

RETUNABLE = ("alarm_rate", "min_change", "direction", "accept_after")
_NOT_LEARNED = frozenset({*RETUNABLE, "time", "reference"})
_MODEL_SECTIONS = ("detector", "drift", "classifier")


@lru_cache(maxsize=16)
def parsed_spec(spec_class: type[EventSpec], text: str) -> EventSpec:
    return spec_class.model_validate_json(text)


def check_change(saved: EventSpec, spec: EventSpec) -> None:
    """Raise `StateError` if models that were learned under `saved` cannot go on under `spec`."""
    if saved.features and spec.features and set(saved.features) != set(spec.features):
        raise StateError(
            f"the saved model has the features {list(saved.features)}, not {list(spec.features)}"
        )
    for section in _MODEL_SECTIONS:
        before, now = getattr(saved, section, None), getattr(spec, section, None)
        if before is None or now is None:
            continue
        for name, value in before:
            if name not in _NOT_LEARNED and value != getattr(now, name):
                raise StateError(
                    f"the saved model has {section}.{name} = {value!r:.80}, "
                    f"not {getattr(now, name)!r:.80}: set the same value, or start afresh"
                )


@contextmanager
def reading_state() -> Iterator[None]:
    """State with a valid checksum may still have been altered."""
    try:
        yield
    except StateError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise StateError(f"this saved state was altered: {type(error).__name__}: {error!s:.200}") from None
