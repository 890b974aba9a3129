"""Whether a checkpoint belongs to this job and to these events."""

from collections.abc import Collection
from pathlib import Path

from isoline.models.monitor.saved_specs import check_change, parsed_spec
from isoline.models.monitor.spec import EventSpec
from isoline.models.state import State, StateError
from isoline.pipeline.errors import JobError, listed, shortened
from isoline.pipeline.job.job import Job
from isoline.pipeline.watch.checkpoint import DATABASE, explained, read_progress
from isoline.pipeline.watch.journal import Journal
from isoline.pipeline.watch.outputs import refuse_other_results
from isoline.pipeline.watch.positions import resumed, saved_inputs
from isoline.pipeline.watch.settings import Settings, checkpoint_folder


def check_checkpoint(job: Job) -> Path | None:
    """The job's checkpoint, if it has one. Raises `JobError` if `watch` would refuse it.

    It changes nothing, and works while a `watch` is running.
    """
    folder = checkpoint_folder(job)
    if folder is None or not (folder / DATABASE).exists():
        return None
    with explained(folder):
        check_progress(job, Settings.of(job), read_progress(folder))
    return folder


def check_progress(job: Job, settings: Settings, saved: State) -> bool:
    """Raises `JobError` if the job cannot go on from here. Returns whether there is input to replay."""
    folder, base = settings.checkpoint, (saved.get("base") or saved).get("step", 0)
    is_cut_off = any(step.number > base and (step.lines or step.last) for step in Journal(folder).steps())
    if is_cut_off or (saved and saved["tally"]["counts"].get("models")):
        _check_models(folder, saved, job.spec())
    source, position = resumed(saved_inputs(saved), settings.input)
    # Another query may give other values under the same labels, and new series would miss their history.
    if (now := job.source.prometheus) and position and position["has_values"]:
        if position["query"].split() != now.query.split():
            raise _refusal(folder, f"its query is {shortened(position['query'], 200)}")
        if position["step"] != now.step_seconds:
            raise _refusal(folder, f"its step is {position['step']}s")
    if is_cut_off and source != saved["input"]:
        raise JobError(
            f"the checkpoint in {folder} was reading {saved['input']} when it was cut off: "
            "start and stop watch once on that source before changing it"
        )
    if settings.output and settings.output_name != saved.get("output"):
        refuse_other_results(settings.output)
    return is_cut_off


def check_events(folder: Path, learned: Collection[str], found: Collection[str]) -> None:
    """Features may come and go, but events with none in common are another stream."""
    if learned and found and set(found).isdisjoint(learned):
        cause = f"its features are {listed(sorted(learned))}, but the events have {listed(sorted(found))}"
        raise _refusal(folder, cause)


def _check_models(folder: Path, progress: State, spec: EventSpec) -> None:
    try:
        saved, learned = parsed_spec(type(spec), progress["spec"]), progress["features"]
    except ValueError:
        raise _refusal(folder, "it holds another kind of model") from None
    for part in "key", "time":
        if getattr(saved, part) != getattr(spec, part):
            raise _refusal(folder, f"its {part} is {getattr(saved, part)}, not {getattr(spec, part)}")
    before = saved.features or learned
    if spec.features:
        differs = bool(before) and set(spec.features) != set(before)
    else:
        differs = bool(saved.features) or not {*spec.ignore, *spec.keep, spec.label}.isdisjoint(learned)
    if differs:
        raise _refusal(folder, f"its features are {listed(before)}, and this job has others")
    try:
        check_change(saved, spec)
    except StateError as error:
        raise _refusal(folder, str(error).rpartition(": ")[0]) from None


def _refusal(folder: Path, cause: str) -> JobError:
    return JobError(
        f"the checkpoint in {folder} belongs to another job: {cause}. "
        "Use another checkpoint and output for this one"
    )
