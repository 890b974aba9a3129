"""What a job means for `watch`, and the jobs that it cannot run."""

import codecs
import os
from dataclasses import dataclass
from pathlib import Path

from isoline.pipeline.errors import JobError
from isoline.pipeline.job.job import Job
from isoline.pipeline.read.formats import decompressor_of, format_of

STDIN = "-"


@dataclass(frozen=True)
class Settings:
    input: str  # names the input in the checkpoint
    is_csv: bool
    output: Path | None
    checkpoint: Path

    @property
    def input_name(self) -> str:
        return self.input.partition(":")[2]

    @property
    def output_name(self) -> str | None:
        """Relative to the checkpoint, so that both folders can be moved together."""
        return os.path.relpath(self.output.resolve(), self.checkpoint.resolve()) if self.output else None

    @classmethod
    def of(cls, job: Job) -> "Settings":
        if job.source.dataset or job.source.pubsub or job.output.pubsub:
            raise JobError("watch has no data sets or Pub/Sub: use `isoline run` for this job")
        if job.output.format != "jsonl":
            raise JobError("output.format: watch appends to its files, so it writes only jsonl")
        output = _local("output.path", job.output.path) if job.output.path else None
        if job.checkpoint.path:
            _local("checkpoint.path", job.checkpoint.path)
        if (checkpoint := checkpoint_folder(job)) is None:
            raise JobError("checkpoint.path: without output.path, watch needs a folder for its checkpoint")
        if job.source.kafka:
            return cls(f"kafka:{job.source.kafka.topic}", False, output, checkpoint)
        if job.source.prometheus:
            return cls("prometheus:Prometheus", False, output, checkpoint)
        name = _one_file(job)
        is_csv = (job.source.format or format_of(name)) == "csv"
        return cls(name if name == STDIN else f"file:{os.path.normpath(name)}", is_csv, output, checkpoint)


def checkpoint_folder(job: Job) -> Path | None:
    path = job.checkpoint.path or (job.output.path and os.path.join(job.output.path, "checkpoint"))
    return Path(path).expanduser() if path else None


def _one_file(job: Job) -> str:
    name, *others = job.source.path or ()
    path = _local("source.path", name)
    if others or path.is_dir():
        raise JobError("source.path: watch follows one file, one glob, or - for standard input: name one")
    if name != STDIN and path.exists() and not path.is_file():
        raise JobError(f"source.path: {name} is not a regular file: set source.path to - and redirect it")
    if (job.source.format or format_of(name)) == "parquet" or decompressor_of(name):
        raise JobError(f"source.path: watch follows plain JSON Lines or CSV: use `isoline run` for {name}")
    if codecs.decode(b"\n", job.source.encoding, "replace") != "\n":
        raise JobError(
            f"source.encoding: watch cannot find the lines of {job.source.encoding} text: save it as UTF-8"
        )
    return name


def _local(setting: str, path: str) -> Path:
    if "://" in path:
        raise JobError(f"{setting}: watch works on local files, and {path} is not one")
    return Path(path).expanduser()
