"""From a scraped metric, through Prometheus, `watch` and Alertmanager, to a page."""

import random
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from isoline.pipeline.beam.run import run_job
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from tests.integration.prometheus import AlertmanagerServer, PrometheusServer
from tests.watch.helpers import Command, records, wait_for, watch_to_end
from tests.watch.services import Receiver, Server

pytestmark = pytest.mark.integration

SHIPPED = yaml.safe_load((Path(__file__).parents[2] / "configs/prometheus.yaml").read_text())
SERVICES = ("cart", "search", "login")
HISTORY_SECONDS = 12_000  # more than Prometheus gives in one answer


class Shop(Server):
    """Exposes a latency for each service. Its history has a fault in `search`, long over."""

    fault = 0

    def answer(self, request, body):
        lines = (
            f'latency{{service="{name}"}} {self.reading(name == "cart" and self.fault)}\n'
            for name in SERVICES
        )
        return 200, "".join(lines).encode(), {"Content-Type": "text/plain; version=0.0.4"}

    def reading(self, fault):
        return random.uniform(95, 105) + fault

    def history(self):
        now, labels = int(time.time()), f'instance="{self.url.removeprefix("http://")}",job="shop"'
        faults = {("search", age): 300 for age in range(5000, 5020)}
        return "".join(
            f'latency{{{labels},service="{name}"}} {self.reading(faults.get((name, age), 0))} {now - age}\n'
            for name in SERVICES
            for age in range(HISTORY_SECONDS, 0, -1)
        )


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random.seed(0)
    with ExitStack() as stack:
        stack.shop, stack.pager = stack.enter_context(Shop()), stack.enter_context(Receiver())
        target = stack.shop.url.removeprefix("http://")
        stack.prometheus = stack.enter_context(PrometheusServer(tmp_path, target, stack.shop.history()))
        stack.alertmanager = stack.enter_context(AlertmanagerServer(tmp_path, stack.pager.url))
        monkeypatch.setenv("PROMETHEUS_URL", stack.prometheus.url)
        monkeypatch.setenv("ALERTMANAGER_URL", stack.alertmanager.url)
        yield stack


def job(**changes):
    """The shipped job, at a step of a second."""
    source = SHIPPED["source"]["prometheus"] | {"query": "latency", "step": "1s", "history": "200m"} | changes
    return SHIPPED | {"source": {"prometheus": source}, "output": SHIPPED["output"] | {"scores": True}}


def alerts(stack, service="cart"):
    found = (alert for post in stack.pager.received for alert in post["alerts"])
    return [each for each in found if each["labels"].get("service") == service]


def last_status(stack):
    return [None, *(alert["status"] for alert in alerts(stack))][-1]


def start_watch(stack):
    watch = stack.enter_context(Command("watch", job()))
    watch.wait_until_watching()
    return watch


def wait_until_live(stack):
    began = time.time()
    wait_for(lambda: stack.shop.requests and records("out", "scores")[-1:] and last_step() > began)


def last_step():
    return records("out", "scores")[-1]["row"]


def test_a_fault_fires_and_resolves_and_the_past_does_not_page(stack):
    start_watch(stack)
    wait_until_live(stack)
    assert any("search" in each["key"] for each in records("out", "incidents"))
    stack.shop.fault = 500
    wait_for(lambda: last_status(stack) == "firing")
    stack.shop.fault = 0
    wait_for(lambda: last_status(stack) == "resolved")
    alert = alerts(stack)[-1]
    assert (
        alert["labels"].items() >= {"alertname": "IsolineAnomaly", "metric": "latency", "job": "shop"}.items()
    )
    assert "expected" in alert["annotations"]["summary"]
    assert all(each["startsAt"] > records("out", "scores")[-3000]["time"] for each in alerts(stack, "search"))


def test_so_it_does_with_each_program_killed_on_the_way(stack):
    watch = start_watch(stack)
    wait_until_live(stack)
    stack.prometheus.kill()
    watch.wait_for(lambda: "still trying" in watch.said)
    stack.prometheus.start()
    stack.alertmanager.kill()
    stack.shop.fault = 500
    watch.wait_for(
        lambda: (
            "pages wait" in watch.said
            and any("cart" in each["key"] and each["peak_score"] > 5 for each in records("out", "incidents"))
        )
    )
    watch.process.kill()
    watch.process.wait()
    stack.alertmanager.start()
    start_watch(stack)
    wait_for(lambda: last_status(stack) == "firing")
    stack.alertmanager.kill()  # It forgets the alert, and that it has paged.
    stack.alertmanager.start()
    stack.shop.fault = 0
    wait_for(lambda: last_status(stack) == "resolved")
    steps = [each["row"] for each in records("out", "scores") if "cart" in each["key"]]
    assert steps == list(range(steps[0], steps[-1] + 1))


def test_run_reads_the_history_in_pages_and_pages_nobody(stack):
    summary = run_job(make_job(job(history="4h")))
    assert summary["keys"] == 3 and summary["rows_scored"] >= 3 * HISTORY_SECONDS and summary["incidents"]
    assert not stack.pager.received


def test_a_wrong_query_gets_the_servers_own_words(stack):
    with pytest.raises(JobError, match="parse error"):
        watch_to_end(job(query="rate(latency[5m)"))
