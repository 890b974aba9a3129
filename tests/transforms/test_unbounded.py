import itertools

import apache_beam as beam
import pyarrow as pa
import pytest
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.testing.util import assert_that
from apache_beam.transforms.window import TimestampedValue

from isoline.transforms import Monitor, metrics, model_state
from tests.models.streams import SPEC, START, assert_same_records, machine_events, plain_records, shuffled
from tests.transforms.helpers import STREAMING, counter, out_of_order, run, script, stamped

EVENTS = machine_events()


def at(*seconds):
    return stamped([{"t": START + t, "x": float(t)} for t in seconds])


def handled(steps, **options):
    """Each event's second and whether it was late, in the order in which the model saw them."""
    records = run(script(steps), Monitor(time="t", keep=["t"], **options), ["scores"], **STREAMING)
    return [(s["t"] - START, s["late"]) for s in sorted(records["scores"], key=lambda s: s["n"])]


def disordered(events):
    return script((stamped(bundle), watermark) for bundle, watermark in out_of_order(events))


def as_unbounded(pcollection):
    pcollection.is_bounded = False
    return pcollection


@pytest.mark.parametrize("options", [{"shards": 2}, {"on_drift": "adapt", "drift": {"window": "2m"}}])
def test_an_out_of_order_stream_gives_the_batch_jobs_records(options):
    streamed = run(disordered(EVENTS), Monitor(**SPEC | options), **STREAMING)
    assert_same_records(streamed, run(EVENTS, Monitor(**SPEC | options)))


def test_records_are_the_same_when_every_model_is_read_back_from_state(monkeypatch):
    monkeypatch.setattr(model_state._CACHE, "pop", lambda *_: None)
    assert_same_records(run(disordered(EVENTS), Monitor(**SPEC), **STREAMING), plain_records(EVENTS, **SPEC))


def test_allowed_delay_orders_batches_that_are_stamped_on_publication():
    bundles = [bundle for bundle, _ in out_of_order(EVENTS)]
    steps = [
        ([TimestampedValue(pa.RecordBatch.from_pylist(b), 2 * START + i)], 2 * START + i + 1)
        for i, b in enumerate(bundles)
    ]
    hasty, patient = (run(script(steps), Monitor(**SPEC, allowed_delay=d), **STREAMING) for d in (0, 2))
    assert any(score["late"] for score in hasty["scores"])
    assert_same_records(patient, plain_records(EVENTS, **SPEC))
    assert len(hasty["scores"]) == len(EVENTS)


def test_a_late_event_is_scored_and_marked():
    order = handled([(at(3, 1, 9), START + 5), (at(2, 8), START + 20), (at(4), None)])
    assert order == [(1, False), (3, False), (2, True), (8, False), (9, False), (4, True)]


def test_events_at_the_watermark_still_wait_for_their_ties():
    first, second = ({"t": START + 5, "x": 1.0, "_row": row} for row in (1, 2))
    records = run(
        script([(stamped([second]), START + 5), (stamped([first]), None)]), Monitor(time="t"), **STREAMING
    )
    assert sorted((score["n"], score["row"]) for score in records["scores"]) == [(1, 1), (2, 2)]


def test_arrival_order_does_not_wait():
    order = handled([(at(3), None), (at(1), None), (at(4), None)], order="arrival")
    assert order == [(3, False), (1, True), (4, False)]


def test_a_stalled_watermark_cannot_grow_the_buffer():
    steps = [(at(*range(start, start + 5)), None) for start in range(10, 60, 5)]
    order = handled([*steps, (at(0), None)], max_buffer=10)
    assert [t for t, late in order if not late] == list(range(10, 60))
    assert order.index((0, True)) >= 40


def test_without_a_time_field_the_timestamp_is_the_time():
    steps = [
        ([TimestampedValue({"x": 1, "name": name}, START + t)], None)
        for name, t in zip("bcda", (2, 2, 2, 1), strict=True)
    ]
    scores = run(script(steps), Monitor(keep=["name"]), **STREAMING)["scores"]
    scores.sort(key=lambda score: score["n"])
    assert ([s["name"] for s in scores], scores[0]["time"]) == (list("abcd"), "2023-11-14T22:13:21.000000Z")


def test_an_idle_key_closes_its_incident_and_is_forgotten():
    events = machine_events(keys=1, rows=300)
    back = [event | {"t": event["t"] + 1000} for event in events[:3]]
    steps = [
        (stamped(events[:200]), START + 250),
        (stamped(events[200:], lambda e: e["t"] + 50), START + 900),
    ]
    records = run(script([*steps, (stamped(back), None)]), Monitor(**SPEC, idle_expiry=60), **STREAMING)
    assert_same_records(records, plain_records(events, **SPEC), ["incidents"])
    assert [s["n"] for s in sorted(records["scores"], key=lambda s: s["time"])] == [*range(1, 301), 1, 2, 3]
    assert len({score["id"] for score in records["scores"]}) == 303


def test_history_primes_a_stream_and_the_stream_saves_its_models(tmp_path):
    history, live = str(tmp_path / "history"), str(tmp_path / "live")
    parts = [
        run(EVENTS[:600], Monitor(**SPEC, save_models=history)),
        run(disordered(EVENTS[600:1400]), Monitor(**SPEC, start_from=history, save_models=live), **STREAMING),
        run(EVENTS[1400:], Monitor(**SPEC, start_from=live)),
    ]
    scores = [score for part in parts for score in part["scores"]]
    assert_same_records({"scores": scores}, plain_records(EVENTS, **SPEC), ["scores"])


@pytest.mark.parametrize("order", ["time", "arrival"])
def test_a_repeated_bundle_does_not_learn_twice(order):
    expected = plain_records(EVENTS, **SPEC)
    with beam.Pipeline("FnApiRunner", argv=["--direct_runner_bundle_repeat=1"]) as pipeline:
        events = pipeline | beam.Create(shuffled(EVENTS) if order == "time" else EVENTS, reshuffle=False)
        events = as_unbounded(events | beam.Map(lambda event: TimestampedValue(event, event["t"])))
        scores = (events | Monitor(**SPEC, order=order)).scores
        scores.is_bounded = True
        assert_that(scores, lambda records: assert_same_records({"scores": records}, expected, ["scores"]))


def test_without_watermarks_each_bundle_is_sorted_and_two_monitors_lose_nothing():
    pipeline = beam.Pipeline("FnApiRunner")
    events = pipeline | beam.Create([{"t": t, "x": 1} for t in (3, 1, 2, 4, None)], reshuffle=False)
    for name, order in ("Unordered", "arrival"), ("First", "time"), ("Second", "time"):
        as_unbounded(events) | name >> Monitor(time="t", order=order)
    result = pipeline.run()
    assert [counter(result, name) for name in ("events", "late", "rejected")] == [12, 2, 3]


def test_a_bundle_that_fails_after_learning_leaves_no_trace(monkeypatch):
    calls, counted = itertools.count(), metrics.counted

    def flaky(output):
        if next(calls) % 9 == 4:
            raise ConnectionError("the worker was lost")
        return counted(output)

    monkeypatch.setattr(metrics, "counted", flaky)
    events = machine_events(keys=1)
    assert_same_records(run(disordered(events), Monitor(**SPEC), **STREAMING), plain_records(events, **SPEC))
    assert next(calls) > 18


def test_options_that_need_watermarks_are_refused_on_a_runner_without_them():
    events = as_unbounded(beam.Pipeline("FnApiRunner") | beam.Create(EVENTS[:1]))
    with pytest.raises(ValueError, match="need watermarks"):
        events | Monitor(idle_expiry=60)


def test_with_keys_apart_the_steps_and_state_are_those_of_format_1():
    pipeline = beam.Pipeline("BundleBasedDirectRunner")
    _ = (pipeline | script([]) | Monitor(**SPEC, key_groups=0)).scores
    steps = {step.unique_name: step for step in pipeline.to_runner_api().components.transforms.values()}
    inner = "Pack Blocks ProcessStream Unread Refused Rejected Alarms Incidents Drift Fits".split()  # noqa: SIM905
    assert {name for name in steps if name.startswith("Monitor")} == {
        "Monitor",
        "Monitor.scores",
        *(f"Monitor/{name}" for name in inner),
    }
    payload = beam_runner_api_pb2.ParDoPayload.FromString(steps["Monitor/ProcessStream"].spec.payload)
    assert set(payload.state_specs) == {
        "buffer",
        "schedule",
        "model",
        "fitted",
        "head",
        "snapshot",
        "log",
        "unconfirmed",
    }
    assert set(payload.timer_family_specs) == {"ts-release", "ts-end", "ts-confirm"}


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "ProcessStream.1groups"), ({"key_groups": 8, "shards": 2}, "ProcessStream.8groups.2shards")],
)
def test_a_step_that_files_its_state_another_way_has_another_name(options, name):
    pipeline = beam.Pipeline("BundleBasedDirectRunner")
    _ = pipeline | script([]) | Monitor(**SPEC, **options)
    assert f"Monitor/{name}" in pipeline.applied_labels
