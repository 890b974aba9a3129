"""Worker processes for FnApiRunner that are forked from this one, and so need not import everything again."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any
from unittest import mock

from apache_beam.runners.portability import local_job_service
from apache_beam.runners.worker import sdk_worker_main
from google.protobuf import json_format

from isoline.pipeline.errors import JobError


@contextmanager
def forked_workers(count: int) -> Iterator[None]:
    """Enter before any thread or connection is opened. Where forking is not safe, Beam starts its own."""
    if not count or sys.platform != "linux" or threading.active_count() > 1:
        yield
        return
    context = multiprocessing.get_context("fork")
    workers = []
    for _ in range(count):
        ours, theirs = context.Pipe()
        process = context.Process(target=_work, args=(theirs,), daemon=True)
        process.start()
        workers.append((process, ours))
    idle, stopping = list(workers), threading.Event()
    died: list[int] = []

    class Worker(local_job_service.SubprocessSdkWorker):
        def run(self) -> None:
            if not idle:  # A job may have steps in several environments.
                return super().run()
            process, pipe = idle.pop()
            options = self._provision_info.provision_info.pipeline_options
            pipe.send(
                {
                    "CONTROL_API_SERVICE_DESCRIPTOR": f'url: "{self._control_address}"',
                    "PIPELINE_OPTIONS": json_format.MessageToJson(options),
                    "WORKER_ID": self._worker_id,
                }
            )
            process.join()
            if process.exitcode and not stopping.is_set():  # The runner would wait for it for ever.
                died.append(process.exitcode)
                os.kill(os.getpid(), signal.SIGINT)

    def stop(*_: Any) -> None:
        stopping.set()
        threading.excepthook = _say_nothing
        for process, _pipe in workers:
            process.kill()

    def interrupt(*_: Any) -> None:
        stop()  # Or the runner would let them finish their work first.
        if died:
            raise JobError(f"a worker process ended with status {died[0]}: it may have run out of memory")
        raise KeyboardInterrupt

    on_interrupt = signal.signal(signal.SIGINT, interrupt)
    try:
        with mock.patch.object(local_job_service, "SubprocessSdkWorker", Worker):
            yield
    finally:
        stop()
        signal.signal(signal.SIGINT, on_interrupt)


def _work(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends us.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    threading.excepthook = _say_nothing
    logging.disable()  # Exceptions go to the parent, which reports them once.
    _, harness, _ = sdk_worker_main.create_harness(pipe.recv())
    harness.run()
    os._exit(0)


def _say_nothing(_: Any) -> None:
    """Beam's threads each print a traceback when the process at the other end goes."""


def _exit_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)
