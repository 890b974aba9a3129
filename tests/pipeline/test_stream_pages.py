"""Pages from a streaming `run`, to a receiver on loopback."""

import time

import apache_beam as beam
import orjson
import pytest

from isoline.pipeline.beam.streams import paging
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.write.pagers import Alertmanager, pagers
from tests.models.streams import SPEC, machine_events, plain_records
from tests.transforms.helpers import script
from tests.transforms.one_group import Value
from tests.watch.helpers import wait_for
from tests.watch.services import Receiver

SOURCE = {"kafka": {"servers": "127.0.0.1:1", "topic": "events"}}


@pytest.fixture(scope="module")
def incident():
    """Its two records."""
    return plain_records(machine_events(keys=1, rows=400), **SPEC)["incidents"][:2]


@pytest.fixture
def receiver(monkeypatch):
    monkeypatch.setattr(paging, "back_off", lambda *_: 0)
    with Receiver() as server:
        yield server


def pager(kind, url):
    job = make_job(SPEC | {"source": SOURCE, "output": {kind: {"url": url}}})
    return pagers(job.output, job.spec())[0]


def page_locally(records, to):
    with beam.Pipeline("FnApiRunner", argv=["--runner=FnApiRunner"]) as pipeline:
        paging.page(pipeline | beam.Create(records, reshuffle=False), to)


def test_a_receiver_that_is_down_is_waited_for_and_a_refused_page_blocks_no_other(incident, receiver, caplog):
    receiver.script = [(400, b""), (503, b""), (429, b"")]
    page_locally([incident[0] | {"id": "refused"}, *incident], pager("webhook", receiver.url + "/secret"))
    assert [(page["id"], page["status"]) for page in receiver.received] == [
        (r["id"], r["status"]) for r in incident
    ]
    assert "dropped" in caplog.text
    assert "secret" not in caplog.text


def test_a_local_run_repeats_an_open_incident_until_it_closes(incident, receiver, monkeypatch):
    monkeypatch.setattr(Alertmanager, "repeat_seconds", 0.05)
    to = pager("alertmanager", receiver.url)
    paging._page_from_here(incident[0], to, receiver.url)
    wait_for(lambda: len(receiver.received) >= 3)
    paging._page_from_here(incident[1], to, receiver.url)
    time.sleep(0.2)
    assert receiver.received[-1][0]["endsAt"] < receiver.received[0][0]["endsAt"]


@pytest.mark.parametrize("order", [1, -1])
def test_on_a_cluster_an_incident_opens_and_closes_in_whichever_order_it_comes(incident, receiver, order):
    keyed = [(record["id"], orjson.dumps(record)) for record in incident[::order]]
    with beam.Pipeline("BundleBasedDirectRunner", argv=["--streaming"]) as pipeline:
        records = pipeline | script([([each], None) for each in keyed]).with_output_types(tuple[str, bytes])
        records | beam.ParDo(paging.PageFromState(pager("webhook", receiver.url)))
    assert [page["status"] for page in receiver.received] == ["open", "closed"]


@pytest.mark.parametrize(("status", "sent"), [(0, 3), (1, 1)])
def test_on_a_cluster_a_timer_repeats_what_is_open_and_sends_a_lone_close(incident, receiver, status, sent):
    step, held, timer = paging.PageFromState(pager("alertmanager", receiver.url)), Value(), Value()
    timer.set = timer.write
    step.process(("id", orjson.dumps(incident[status])), held, timer)
    for _ in range(2):
        if timer.read():
            timer.clear()
            step.send_held(held, timer)
    assert len(receiver.received) == sent


def test_a_missing_variable_stops_a_local_job_before_it_starts():
    with pytest.raises(JobError, match="NO_SUCH_HOOK"):
        page_locally([], pager("webhook", "${NO_SUCH_HOOK}"))
