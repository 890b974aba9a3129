"""A group's state through retries, moves between workers, updates and damage."""

import base64
import json
from pathlib import Path

import numpy as np
import pytest
from apache_beam.internal import pickler
from apache_beam.transforms.core import get_function_args_defaults, get_function_arguments

from isoline import StreamMonitor
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.saved_models import file_name
from isoline.transforms import Monitor, block_bytes
from isoline.transforms.packing import PackBlocks
from isoline.transforms.turn import END_OF_TIME
from tests.models.streams import SPEC, START, assert_same_records, machine_events, plain_records
from tests.transforms.helpers import out_of_order, run
from tests.transforms.one_group import OneGroup

EVENTS = machine_events(keys=3)
FORMAT_1 = Path(__file__).with_name("format1")


def counts(records, key="m0"):
    return [score["n"] for score in records["scores"] if score["key"] == key]


@pytest.mark.parametrize("seed", range(3))
def test_failed_bundles_and_moves_between_workers_change_no_record(seed):
    rng, group = np.random.default_rng(seed), OneGroup(**SPEC)
    for bundle, watermark in out_of_order(EVENTS, bundle=int(rng.integers(40, 200)), seed=seed):
        group.move_to(f"worker {seed}.{rng.integers(3)}")
        if rng.random() < 0.3:
            group.fail(bundle)
        group.feed(bundle).advance(watermark)
    assert_same_records(group.advance().records, plain_records(EVENTS, **SPEC))
    assert not any(cell.value for cell in (*group.state[:3], *group.state.models))


def test_the_log_stays_short_and_an_event_writes_under_a_kilobyte():
    events, group, longest = machine_events(keys=4, rows=1500), OneGroup(**SPEC), 0
    for start in range(0, len(events), 4):
        group.feed(events[start : start + 4]).advance(events[start]["t"] + 1)
        longest = max(longest, len(group.state.models.log.value))
    assert group.written / len(events) < 1000
    assert longest < 1000


def test_an_update_retunes_every_model_from_that_event_on():
    group = OneGroup(**SPEC).feed(EVENTS[:1500]).advance(START + 500)
    group.feed(EVENTS[1500:1530]).advance(START + 510)  # These are only in the log.
    group.update(**SPEC | {"detector": {"alarm_rate": 0.1}})
    group.feed(EVENTS[1530:]).advance()
    monitor = StreamMonitor(**SPEC)
    before = monitor.process(EVENTS[:1530])
    monitor.retune(alarm_rate=0.1)
    after = monitor.process(EVENTS[1530:])
    assert_same_records(group.records, {"scores": before.scores + after.scores}, ["scores"])
    assert len(after.alarms) > 0.04 * len(after.scores)


def test_an_update_that_no_saved_model_fits_starts_afresh_and_does_not_raise(tmp_path, caplog):
    run(EVENTS[:300], Monitor(**SPEC, save_models=str(tmp_path)))
    group = OneGroup(**SPEC, start_from=str(tmp_path)).feed(EVENTS[300:306]).advance(START + 200)
    group.update(**SPEC | {"detector": {"lags": 1}}, start_from=str(tmp_path))
    assert counts(group.feed(EVENTS[306:312]).advance().records) == [101, 102, 1, 2]
    assert "afresh" in caplog.text


def test_a_replay_does_not_need_the_file_that_a_key_started_from(tmp_path):
    run(EVENTS[:300], Monitor(**SPEC, save_models=str(tmp_path)))
    (tmp_path / file_name("m1")).write_bytes(b"damaged")
    group = OneGroup(**SPEC, start_from=str(tmp_path)).feed(EVENTS[300:303]).advance(START + 101)
    (tmp_path / file_name("m0")).unlink()
    group.move_to("another")
    records = group.feed(EVENTS[303:306]).advance().records
    assert (counts(records), counts(records, "m1")) == ([101, 102], [1, 2])


def test_an_expiry_that_an_update_adds_reaches_idle_keys():
    group = OneGroup(**SPEC).feed(EVENTS[:9]).advance(START + 10_000)
    group.update(**SPEC, idle_expiry=60)
    assert group.state.models.head.value
    assert not group.advance(START + 100_000).state.models.head.value


@pytest.mark.parametrize("cell", ["buffer", "snapshot", "log"])
def test_damaged_state_does_not_stall_the_stream(cell):
    group = OneGroup(**SPEC).feed(EVENTS[:2400]).advance(START + 790)
    bag = getattr(group.state if cell == "buffer" else group.state.models, cell)
    assert bag.value
    bag.value = [data[: len(data) // 2] for data in bag.value]
    group.move_to("another")
    times = {score["time"] for score in group.feed(EVENTS[2400:]).advance().records["scores"]}
    assert len(times) >= 880
    assert bool(group.records["rejected"]) == (cell == "buffer")


def test_a_model_that_fails_costs_only_its_own_key(monkeypatch):
    process_keys = KeyMonitor.process_keys

    def fragile(processors, block, codes):
        output = process_keys(processors, block, codes)
        if (block.rows.values == 666).any():
            raise ZeroDivisionError("no scale")
        return output

    monkeypatch.setattr(KeyMonitor, "process_keys", staticmethod(fragile))
    group = OneGroup(**SPEC).feed(EVENTS[:300]).advance(START + 100)
    group.feed([EVENTS[300] | {"a": 666}, *EVENTS[301:303]]).advance(START + 101)
    records = group.feed(EVENTS[303:306]).advance().records
    assert (counts(records)[-2:], counts(records, "m1")) == ([100, 1], [*range(1, 103)])
    assert ["ZeroDivisionError" in record["reason"] for record in records["rejected"]] == [True]


@pytest.mark.parametrize("field", ["k", "t", "x", "note", "c", "y", "_row", "_source", "_key", "_stamp", 5])
def test_an_event_with_any_value_is_scored_or_rejected(field):
    event = {"k": "a", "t": START, "x": 1.0, "note": "n", "c": "red", "y": 0, "_row": 1, "_source": "s"}
    values = ["\ud800", b"\xff", 10**400, 1e308, float("inf"), None, "", [1, [2]], {1: 2}, object(), 1j, True]
    for value in values:
        group = OneGroup(key="k", time="t", keep=["note"], label="y", detector={"categorical": ["c"]})
        records = group.feed([event, event | {field: value}], lambda _: START).advance().records
        assert len(records["scores"]) + len(records["rejected"]) == 2


def test_no_item_of_state_passes_the_size_limit(monkeypatch):
    monkeypatch.setattr(block_bytes, "MAX_BYTES", 4000)
    group = OneGroup(**SPEC).feed(EVENTS[:1800]).advance(START + 300)
    assert max(map(len, group.state.buffer.value)) <= 4000
    assert_same_records(group.feed(EVENTS[1800:]).advance().records, plain_records(EVENTS, **SPEC))


def test_a_key_with_stamps_in_the_future_holds_no_other_back():
    ahead = [event | {"machine": "ahead", "t": event["t"] + 10**6} for event in EVENTS[::3]]
    group = OneGroup(**SPEC).feed(ahead + EVENTS[:30]).advance(START + 10)
    assert len(group.records["scores"]) == 30


@pytest.mark.parametrize("end_at", [END_OF_TIME, (START + 458) * 10**6])
def test_state_of_format_1_carries_on(end_at):
    """It was saved after 456 events, with an open incident and four events that waited."""
    group = OneGroup(("m0", -1), **SPEC, key_groups=0)
    state, release_at = group.state, (START + 456) * 10**6 + 1000
    state.buffer.add((FORMAT_1 / "buffer.bin").read_bytes())
    state.models.small.write((FORMAT_1 / "model.bin").read_bytes())
    state.models.large.write((FORMAT_1 / "fitted.bin").read_bytes())
    state.schedule.write((4, release_at, end_at))
    state.wake_timer.value, state.end_timer.value = release_at, end_at
    group.advance(START + 460).move_to("another")
    assert state.models.large.value is None
    records = group.feed(machine_events(keys=1)[460:600]).advance().records
    assert counts(records) == [*range(457, 601)]
    assert all(score["ready"] for score in records["scores"])
    assert [records["incidents"][0][name] for name in ("status", "start_n")] == ["closed", 451]


def test_state_of_format_2_carries_on():
    """It was saved at the same point, as a snapshot and a log of events."""
    group, saved = OneGroup(**SPEC), json.loads(FORMAT_1.with_name("format2.json").read_text())
    state, release_at = group.state, (START + 457) * 10**6 - 1000
    for name, bag in ("buffer", state.buffer), ("snapshot", state.models.snapshot), ("log", state.models.log):
        bag.value = [*map(base64.b64decode, saved[name])]
    state.models.head.write(state.models.log.value[-1][:8])
    state.schedule.write((4, release_at, release_at + 32 * 10**6))
    state.wake_timer.value, state.end_timer.value = release_at, END_OF_TIME
    records = group.advance(START + 460).feed(machine_events(keys=1)[460:600]).advance().records
    assert counts(records) == [*range(457, 601)]
    assert all(score["ready"] for score in records["scores"])
    assert [records["incidents"][0][name] for name in ("status", "start_n")] == ["closed", 451]
    assert records["drift"][0]["start_n"] < 457


def test_copies_of_a_step_share_its_spec_but_not_its_bundle():
    step = PackBlocks(Monitor(**SPEC).spec, 1, 1, stamped=True)
    one, other = (pickler.roundtrip(step) for _ in range(2))
    one.start_bundle()
    assert one.spec is other.spec and one.spec == step.spec
    assert not hasattr(other, "_events") and not hasattr(pickler.roundtrip(one), "_events")
    assert get_function_arguments(one, "process") == get_function_args_defaults(one.process)
