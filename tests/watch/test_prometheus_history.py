"""A query's history, against a stand-in. The real server is in tests/integration."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.pipeline.beam.run import run_job
from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.read import prometheus
from isoline.pipeline.read.series_names import labels_of, name_of
from tests.watch.helpers import records
from tests.watch.services import Prometheus

STEADY = {"__name__": "load", "host": "b"}, lambda time: time % 997


def job_for(server, **more):
    return {"source": {"prometheus": {"url": server.url, "query": "load"} | more}}


def read(server, **more):
    source = make_job(job_for(server, **more)).source.prometheus
    times = prometheus.history(source)
    chunks = prometheus.read_history(source, times, lambda name: True)
    columns = (
        (each.rows, each.columns["series"].tolist(), each.columns["value"].tolist()) for each in chunks
    )
    return times, [event for each in columns for event in zip(*each, strict=True)]


@pytest.mark.parametrize("most_samples", [10**9, 3000])
def test_every_sample_is_read_once_within_the_servers_limits(most_samples):
    patchy = {"host": "a"}, lambda time: [None, "NaN", 1.5][time // 60 % 3]
    with Prometheus([patchy, STEADY], most_samples) as server:
        times, events = read(server, history="20d")
    expected = [(time, 'load{host="b"}', str(time % 997)) for time in times]
    expected += [(time, '{host="a"}', "1.5") for time in times if time // 60 % 3 == 2]
    assert len(times) == 20 * 1440 + 1 and events == sorted(expected)
    assert len(server.requests) < 40


def test_a_passing_failure_is_tried_again_and_a_warning_shown_once(caplog):
    with Prometheus([STEADY]) as server:
        server.script, server.warnings = [(503, b"starting")], ["a store is missing"]
        assert len(read(server, history="1h")[1]) == 61
    assert caplog.text.count("a store is missing") == 1


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((400, {"error": "1:5: parse error"}), "400 Bad Request: 1:5: parse error"),
        ((401, b""), "set bearer_token"),
        ((200, b"<html>"), "not from Prometheus"),
        ((200, {"data": {"result": [{"metric": 1}]}}), "not from Prometheus"),
        (None, "no values in the last 14d"),
    ],
)
def test_an_unusable_answer_gets_the_reason(answer, message):
    with Prometheus([]) as server, pytest.raises(JobError, match=message):
        server.script = [answer] if answer else []
        read(server)


@pytest.mark.parametrize(
    ("source", "more", "message"),
    [({"step": "0s"}, {}, "at least 1s"), ({"step": 60}, {}, "such as 30s"), ({}, {"key": "a"}, "aggregate")],
)
def test_a_mistaken_job_gets_the_reason(source, more, message):
    with pytest.raises(JobError, match=message):
        make_job({"source": {"prometheus": {"url": "u", "query": "q"} | source}} | more)


def test_run_scores_each_series_as_a_key():
    endless = {"host": "a"}, lambda time: "+Inf" if time % 3600 == 0 else time % 7
    with Prometheus([STEADY, endless]) as server:
        job = job_for(server, history="299m") | {"keep": ["host"], "output": {"scores": True}}
        summary = run_job(make_job(job))
    assert (summary["keys"], summary["rows_scored"], summary["rows_rejected"]) == (2, 595, 5)
    keys = {(each["key"], each["host"]) for each in records("out", "scores")}
    assert keys == {('load{host="b"}', "b"), ('{host="a"}', "a")}
    assert server.url not in str(summary)


@settings(deadline=None, derandomize=True, database=None)
@given(st.dictionaries(st.sampled_from(["__name__", "a"]) | st.text(max_size=4), st.text('a"\\,=}\né')))
def test_a_series_name_gives_its_labels_back(labels):
    assert labels_of(name_of(labels)) == labels
