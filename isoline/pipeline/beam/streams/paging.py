"""Incidents on their way from a live job to Alertmanager or a webhook, at least once and in order."""

import logging
import threading
import time
import uuid
from itertools import count
from typing import Any

import apache_beam as beam
import orjson
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec, TimerSpec, on_timer

from isoline.models.monitor.records import Record
from isoline.pipeline.beam.runners import has_remote_workers, runs_locally
from isoline.pipeline.http import Refused, Unavailable, back_off
from isoline.pipeline.write.pagers import Pager
from isoline.transforms import metrics

log = logging.getLogger(__name__)

_OPEN_ARRIVES_SECONDS = 30

_HELD = beam.DoFn.StateParam(ReadModifyWriteStateSpec("incident", beam.coders.BytesCoder()))
_AGAIN = beam.DoFn.TimerParam(TimerSpec("again", TimeDomain.REAL_TIME))


def page(incidents: beam.PCollection, pager: Pager) -> None:
    options = incidents.pipeline.options
    if not has_remote_workers(options):
        pager.connect()  # A wrong address or a missing variable stops the job before it starts.
        pager.close()
    if runs_locally(options):
        incidents | f"Page.{pager.name}" >> beam.Map(_page_from_here, pager, uuid.uuid4().hex)
    else:
        keyed = incidents | f"Id.{pager.name}" >> beam.Map(_by_id).with_output_types(tuple[str, bytes])
        keyed | f"Page.{pager.name}" >> beam.ParDo(PageFromState(pager))


def _by_id(incident: Record) -> tuple[str, bytes]:
    return incident["id"], orjson.dumps(incident)


def deliver(pager: Pager, incident: Record) -> None:
    """Wait for a receiver that is down. A page that it refuses for good is logged, counted and dropped."""
    for failures in count(1):
        try:
            return pager.send([incident])
        except Refused as error:
            metrics.PAGES_REFUSED.inc()
            return log.warning("%s, so the page for the incident %.200r is dropped", error, incident["id"])
        except Unavailable as error:
            if failures % 20 == 1:
                log.warning("%s; pages wait, and are tried again", error)
            time.sleep(back_off(failures, error))


class PageFromState(beam.DoFn):
    """On a cluster. It is a stage of its own, so scoring goes on while it waits for the receiver."""

    def __init__(self, pager: Pager) -> None:
        self.pager = pager

    def process(self, element: tuple[str, bytes], held: Any = _HELD, timer: Any = _AGAIN) -> None:
        """A shuffle may swap an incident's two records, so one that closes first waits for the other."""
        records = [orjson.loads(data) for data in (held.read(), element[1]) if data]
        if {record["status"] for record in records} == {"open", "closed"}:
            for record in records[::-1] if records[0]["status"] == "closed" else records[1:]:
                deliver(self.pager, record)
            held.clear()
            timer.clear()
            return
        held.write(element[1])
        if records[-1]["status"] == "open":
            self.send_held(held, timer)
        else:
            timer.set(time.time() + _OPEN_ARRIVES_SECONDS)

    @on_timer(_AGAIN.timer_spec)
    def send_held(self, held: Any = _HELD, timer: Any = _AGAIN) -> None:
        if data := held.read():
            deliver(self.pager, record := orjson.loads(data))
            if record["status"] == "closed":
                held.clear()
            elif self.pager.repeat_seconds:
                timer.set(time.time() + self.pager.repeat_seconds)

    def teardown(self) -> None:
        self.pager.close()


class _Sender:
    """Sends from this process. A thread repeats the open incidents until the process ends."""

    def __init__(self, pager: Pager) -> None:
        self._pager, self._lock = pager, threading.Lock()
        self._open: dict[str, Record] = {}
        if pager.repeat_seconds:
            threading.Thread(target=self._repeat, args=[pager.repeat_seconds], daemon=True).start()

    def send(self, incident: Record) -> None:
        with self._lock:
            deliver(self._pager, incident)
            self._open[incident["id"]] = incident
            if incident["status"] == "closed":
                del self._open[incident["id"]]

    def _repeat(self, seconds: float) -> None:
        while True:
            time.sleep(seconds)
            with self._lock:
                for incident in self._open.values():
                    deliver(self._pager, incident)


_SENDERS: dict[str, _Sender] = {}


def _page_from_here(incident: Record, pager: Pager, job: str) -> None:
    """On a local runner, whose timers cannot be trusted, and which makes its steps anew for each bundle."""
    if job not in _SENDERS:
        _SENDERS[job] = _Sender(pager)
    _SENDERS[job].send(incident)
