"""Whether a checkpoint's models belong to this job and to these events."""

from collections.abc import Collection
from pathlib import Path

from isoline.models.monitor.kinds import class_for
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import StateError
from isoline.pipeline.errors import JobError, listed


def check_job(folder: Path, saved_spec: str, learned: Collection[str], spec: EventSpec) -> None:
    """`learned` names the features that the models have seen."""
    try:
        saved = type(spec).model_validate_json(saved_spec)
    except ValueError:
        raise _refusal(folder, "it holds another kind of model") from None
    for part in "key", "time":
        if getattr(saved, part) != getattr(spec, part):
            raise _refusal(folder, f"its {part} is {getattr(saved, part)}, not {getattr(spec, part)}")
    before = saved.features or sorted(learned)
    if spec.features:
        differs = bool(before) and set(spec.features) != set(before)
    else:
        differs = bool(saved.features) or not {*spec.ignore, *spec.keep, spec.label}.isdisjoint(learned)
    if differs:
        raise _refusal(folder, f"its features are {listed(before)}, and this job has others")
    try:
        class_for(spec).check_state(spec, {"fitted": {"spec": saved_spec}})
    except StateError as error:
        raise _refusal(folder, str(error).rpartition(": ")[0]) from None


def check_input(folder: Path, saved: str, wanted: str) -> None:
    """The journal can be replayed only as input of the source that it came from."""
    if saved != wanted:
        raise JobError(
            f"the checkpoint in {folder} was reading {saved} when it was cut off: "
            "start and stop watch once on that source before changing it"
        )


def check_events(folder: Path, learned: Collection[str], found: Collection[str]) -> None:
    """Features may come and go, but events with none in common are another stream."""
    if learned and found and set(found).isdisjoint(learned):
        cause = f"its features are {listed(sorted(learned))}, but the events have {listed(sorted(found))}"
        raise _refusal(folder, cause)


def _refusal(folder: Path, cause: str) -> JobError:
    return JobError(
        f"the checkpoint in {folder} belongs to another job: {cause}. "
        "Use another checkpoint and output for this one"
    )
