"""Jobs, events and running commands for the tests of live jobs."""

import random
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import orjson
import pytest
import yaml

from isoline.pipeline.job.loading import make_job
from isoline.pipeline.watch.command import watch
from tests.models.streams import assert_same_records, machine_events, plain_records

SPEC = {"key": "machine", "time": "t", "detector": {"alarm_rate": 0.01}, "drift": {"window": 128}}
KINDS = ("alarms", "incidents", "drift", "fits", "rejected", "scores")
ISOLINE = [sys.executable, "-c", "from isoline.pipeline.cli.main import main; main()"]


def settings(out="out", path="events.jsonl", **more):
    return SPEC | {"source": {"path": path}, "output": {"path": out, "scores": True}} | more


def lines_of(events):
    return [orjson.dumps(event) + b"\n" for event in events]


def messy_lines(keys=3, rows=900):
    """Every 211th line is unusable, in one of four ways."""
    lines = lines_of(machine_events(keys, rows))
    faults = [b"{broken\n", b"[1]\n", b'{"t": 5, "a": 1}\n', b'{"machine": "m0", "t": "never", "a": 1}\n']
    for count, at in enumerate(range(100, len(lines), 211)):
        lines.insert(at, faults[count % 4])
    return lines


def append(path, lines):
    with open(path, "ab") as file:
        file.writelines(lines)


def watch_to_end(job):
    return watch(make_job(job), True, lambda: False)


def watch_steps(job, steps):
    """Run in this process, calling the next of `steps` before each read, and stop after the last."""
    steps = iter(steps)

    def should_stop():
        step = next(steps, None)
        if step is not None:
            step()
        return step is None

    return watch(make_job(job), False, should_stop)


class Crash(BaseException):
    pass


def crash():
    raise Crash


def watch_and_crash(job, steps):
    """As `watch_steps`, with no checkpoint at the end."""
    with pytest.raises(Crash):
        watch_steps(job, [*steps, crash])


def in_steps(lines, size, path="events.jsonl"):
    return [partial(append, path, lines[at : at + size]) for at in range(0, len(lines), size)]


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.json*")}


def records(folder, kind):
    """The whole lines so far."""
    data = b"".join(path.read_bytes() for path in sorted(Path(folder).glob(f"{kind}-*.jsonl")))
    return [*map(orjson.loads, data.split(b"\n")[:-1])]


def assert_as_in_plain_run(found, events, kinds=("alarms", "incidents", "drift", "fits", "scores")):
    """`found` gives the records of a kind."""
    placeless = {
        kind: [{name: each[name] for name in each if name not in ("source", "row")} for each in found(kind)]
        for kind in kinds
    }
    assert_same_records(placeless, plain_records(events, **SPEC), kinds)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


class Command:
    """`isoline VERB job.yaml` in a process of its own, killed at the end of a `with` block."""

    def __init__(self, verb, job, *flags, **options):
        Path("job.yaml").write_text(yaml.safe_dump(job))
        self._log = Path("command.log")
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*ISOLINE, verb, "job.yaml", *flags], stdout=log, stderr=log, **options
            )

    @property
    def said(self):
        return self._log.read_text()

    def wait_for(self, condition):
        wait_for(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.said

    def wait_until_watching(self):
        self.wait_for(lambda: "watching" in self.said)

    def exit_code(self):
        code = self.process.wait(180)
        assert "Traceback" not in self.said, self.said
        return code

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.__exit__(*error)


def feed_and_kill(job, lines, feed, kills=20, between=lambda kill: None):
    """Feed the lines to `watch`, and SIGKILL it at random moments while it is writing records."""
    moments, share = random.Random(0), len(lines) // (kills + 1)
    scores = Path("out/scores-00000.jsonl")
    for kill in range(kills):
        with Command("watch", job) as command:
            command.wait_until_watching()
            size, part = scores.stat().st_size, lines[kill * share : (kill + 1) * share]
            feed(part[:100])
            command.wait_for(lambda size=size: scores.stat().st_size > size)
            between(kill)
            for at in range(100, share, 300):
                time.sleep(moments.uniform(0, 0.02))
                feed(part[at : at + 300])
            time.sleep(moments.uniform(0, 0.02))
    feed(lines[kills * share :])
