"""What is sent for an incident, how failures are told apart, and that secrets stay out of messages."""

import base64
import logging
import pickle
import ssl
import subprocess
from datetime import UTC, datetime

import pytest

from isoline.pipeline.errors import JobError
from isoline.pipeline.http import Refused, Unavailable, back_off
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.write.pagers import pagers
from isoline.pipeline.write.sentences import sentence
from tests.watch.services import Receiver

CAUSE = {"feature": "temp", "share": 1.0, "observed": 91.43, "expected": 62.0, "category": None}
OPEN = {
    "id": "web1:7",
    "key": "web1",
    "kind": "anomaly",
    "status": "open",
    "start": "2024-03-01T01:00:00.000000Z",
    "end": "2024-03-01T01:05:00.000000Z",
    "count": 3,
    "causes": [CAUSE],
}


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


def send(kind, endpoint, *incidents, **more):
    job = make_job({"source": {"path": "-"}, "key": "host", "output": {kind: endpoint}} | more)
    (pager,) = pickle.loads(pickle.dumps(pagers(job.output, job.spec())))
    try:
        pager.send(incidents)
    finally:
        pager.close()


def test_a_webhook_gets_the_record_and_a_sentence_that_cannot_mention_anyone(receiver):
    incident = OPEN | {"key": "<!channel>"}
    send("webhook", {"url": f"{receiver.url}/hook?a=b"}, incident)
    text = "Anomaly in &lt;!channel&gt; since 2024-03-01 01:00:00 UTC: temp is 91.43, expected 62."
    assert receiver.received == [incident | {"text": text}]
    assert receiver.requests[0].path == "/hook?a=b"


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"kind": "silence", "causes": [], "count": 0}, "No data from web1 since 2024-03-01 01:00:00 UTC."),
        ({"kind": "silence", "causes": [], "key": "*", "count": 1200}, "No data from 1,200 keys at once"),
        ({"status": "closed", "outcome": "accepted"}, "temp was 91.43, expected 62. It has lasted"),
        ({"causes": [CAUSE | {"observed": 1000012.0, "expected": 1e6}]}, "1,000,012, expected 1,000,000"),
        ({"causes": [CAUSE | {"observed": None, "category": "off"}]}, "temp is off."),
    ],
)
def test_the_sentence_says_what_happened(change, text):
    assert text in sentence(OPEN | change)


def test_an_alert_fires_and_resolves_under_the_same_valid_labels(receiver):
    columns = {"host name": "web1", "alertname": "x", "input_id": 7, "team": None}
    job = {"key": ["host name", "alertname"], "keep": ["id", "team"]}
    incidents = OPEN | columns, OPEN | columns | {"status": "closed", "start": "2999-01-01T00:00:00.000000Z"}
    send("alertmanager", {"url": f"{receiver.url}/prefix/"}, *incidents, **job)
    ((firing, resolved),) = receiver.received
    labels = {"alertname": "IsolineAnomaly", "host_name": "web1", "input_alertname": "x", "id": "7"}
    assert firing["labels"] == resolved["labels"] == labels
    assert firing["startsAt"] == OPEN["start"] and "temp is 91.43" in firing["annotations"]["summary"]
    times = resolved["startsAt"], resolved["endsAt"], datetime.now(UTC).isoformat(), firing["endsAt"]
    assert [*map(datetime.fromisoformat, times)] == sorted(map(datetime.fromisoformat, times))
    assert receiver.requests[0].path == "/prefix/api/v2/alerts"


def test_the_labels_of_a_series_become_those_of_its_alert(receiver):
    job = {"source": {"prometheus": {"url": receiver.url, "query": "up"}}, "key": "series"}
    send("alertmanager", {"url": receiver.url}, OPEN | {"key": r'up{job="a,\"b",pod="p"}'}, **job)
    labels = {"alertname": "IsolineAnomaly", "metric": "up", "job": 'a,"b', "pod": "p"}
    assert receiver.received[0][0]["labels"] == labels


@pytest.mark.parametrize(
    ("status", "kind"),
    [(500, Unavailable), (429, Unavailable), (404, Refused), (302, Refused), (0, Unavailable)],
)
def test_failures_are_told_apart_and_never_show_the_address(receiver, status, kind, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("HOOK", f"{receiver.url}/Sesame")
    receiver.is_down = not status
    receiver.script = [(status, b"Cannot POST /Sesame", {"Retry-After": "40", "Location": "/Sesame2"})]
    with pytest.raises(kind, match=r"output\.webhook") as failure:
        send("webhook", {"url": "${HOOK}"}, OPEN)
    assert "Sesame" not in str(failure.value) + caplog.text and len(receiver.requests) == 1
    if status == 429:
        assert back_off(1, failure.value) == 40


@pytest.mark.parametrize(
    ("endpoint", "message"),
    [
        ({"url": "${NO_SUCH_HOOK}"}, "NO_SUCH_HOOK is not set"),
        ({"url": "Sesame:9093"}, "whole address"),
        ({"url": "http://127.0.0.1:Sesame/"}, "whole address"),
        ({"bearer_token": "Sesame\nstreet"}, "bearer_token"),
        ({"ca_file": "nowhere.pem"}, "ca_file"),
        ({"password": "Sesame"}, "both username and password"),
    ],
)
def test_a_bad_setting_is_named_and_not_shown(receiver, endpoint, message):
    with pytest.raises(JobError, match=message) as failure:
        send("webhook", {"url": receiver.url} | endpoint, OPEN)
    assert "Sesame" not in str(failure.value)


def test_credentials_come_from_the_environment(receiver, monkeypatch):
    monkeypatch.setenv("SECRET", "s3:c@t")
    send("webhook", {"url": receiver.url, "bearer_token": "${SECRET}"}, OPEN)
    send("webhook", {"url": receiver.url, "username": "me", "password": "${SECRET}"}, OPEN)
    basic = base64.b64encode(b"me:s3:c@t").decode()
    assert [each.headers["Authorization"] for each in receiver.requests] == [
        "Bearer s3:c@t",
        f"Basic {basic}",
    ]


def test_tls_checks_the_server_and_can_show_a_client_certificate():
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout -"
    pem = subprocess.run(
        [*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], capture_output=True
    ).stdout
    with open("own.pem", "wb") as file:
        file.write(pem)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile="own.pem")
    tls.load_cert_chain("own.pem")
    tls.verify_mode = ssl.CERT_REQUIRED
    with Receiver(tls) as receiver:
        with pytest.raises(Unavailable, match="not trusted"):
            send("webhook", {"url": receiver.url}, OPEN)
        with pytest.raises(Unavailable):
            send("webhook", {"url": receiver.url, "ca_file": "own.pem"}, OPEN)
        send("webhook", {"url": receiver.url, "ca_file": "own.pem", "client_cert": "own.pem"}, OPEN)
    assert len(receiver.received) == 1
