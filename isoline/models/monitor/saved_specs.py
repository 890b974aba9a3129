"""Which changes to a spec keep a saved model."""

from functools import lru_cache
from threading import Lock

from cachetools import LRUCache, cached

from isoline.models.detector.estimator import LevelSetDetector
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError

_NOT_LEARNED = frozenset({*LevelSetDetector.retunable, "time", "reference", "categorical"})
_MODEL_SECTIONS = ("detector", "drift", "classifier")


@lru_cache(maxsize=16)
def parsed_spec(spec_class: type[EventSpec], text: str) -> EventSpec:
    return spec_class.model_validate_json(text)


def spec_text(spec: EventSpec) -> str:
    return _texts(spec)[1]


# A fleet's keys share one spec. Each entry holds its spec, so that no other can have its id.
@cached(LRUCache(16), key=id, lock=Lock())
def _texts(spec: EventSpec) -> tuple[EventSpec, str]:
    return spec, spec.model_dump_json()


def check_change(saved: EventSpec, spec: EventSpec) -> None:
    """Raise `StateError` if models that were learned under `saved` cannot go on under `spec`."""
    if spec_text(saved) == spec_text(spec):
        return
    if saved.features and spec.features and set(saved.features) != set(spec.features):
        raise StateError(
            f"the saved model has the features {list(saved.features)}, not {list(spec.features)}"
        )
    if saved.context.categorical != spec.context.categorical:
        raise StateError(
            f"the saved model has categorical = {list(saved.context.categorical)!s:.200}, "
            f"not {list(spec.context.categorical)!s:.200}: set the same value, or start afresh"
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
