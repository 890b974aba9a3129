"""Where a new key's model comes from, and where final models go. Beam is imported only for such folders."""

from contextlib import suppress

from isoline.models.monitor import saved_models
from isoline.models.monitor.processor import KeyProcessor
from isoline.models.state import StateError
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.watch.settings import STDIN


class ModelFolders:
    def __init__(self, job: Job) -> None:
        self._job, self._spec = job, job.spec()
        self._pinned: dict[str, bytes] = {}
        if job.drift and job.drift.reference:
            from isoline.pipeline.read.reference import pinned_models

            self._pinned = dict(pinned_models(job, _layout_so_far(job)))
        if job.start_from:
            from isoline.transforms.model_files import require_models

            try:
                require_models(job.start_from, self._spec)
            except ValueError as error:
                raise JobError(str(error)) from None

    def start(self, key: str) -> KeyProcessor:
        if not self._job.start_from:
            return saved_models.start(self._spec, key, None, self._pinned.get)
        from isoline.transforms import model_files
        from isoline.transforms.mixed import UNSHARDED

        try:
            return model_files.start(self._spec, (key, UNSHARDED), self._job.start_from)
        except StateError as error:
            raise JobError(f"start_from: {error}") from None

    def save(self, model: KeyProcessor) -> None:
        if self._job.save_models:
            from isoline.transforms import model_files

            model_files.save(model, self._job.save_models)


def _layout_so_far(job: Job) -> Layout:
    """A file that already has rows tells which of a reference's columns are features, as it does in `run`."""
    from isoline.pipeline.read.survey import look_at

    if job.source.path and STDIN not in job.source.path:
        with suppress(JobError):
            return look_at(job).layout
    return Layout.of(job)
