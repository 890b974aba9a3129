import json

import numpy as np
import pytest

from isoline.models.events.blocks import Block
from isoline.models.events.rows import Rows
from isoline.models.history import live
from isoline.models.history.live import LiveHistory
from isoline.models.history.steps import Steps
from isoline.models.history.worst import TIMELINES
from isoline.models.monitor.key_monitor import KeyMonitor
from isoline.models.monitor.spec import MonitorSpec

SPEC = MonitorSpec(time="t", drift=None)
KEYS, TICKS, FAULT = 12, 700, 600


class Fleet:
    """Each tick has one event for every key. The last key has a fault."""

    def __init__(self):
        self.values = np.random.default_rng(0).normal(size=(TICKS, KEYS))
        self.values[FAULT : FAULT + 20, -1] += 40
        self.monitors = [KeyMonitor(SPEC, f"key-{number}") for number in range(KEYS)]

    def feed(self, history, ticks, save=True):
        for tick in ticks:
            times = np.full(KEYS, (1_700_000_000 + 60 * tick) * 10**6)
            block = Block(Rows(("a",), self.values[tick, :, None].copy(), times), {})
            history.add(KeyMonitor.process_keys(self.monitors, block, np.arange(KEYS)))
        history.save(force=save)


def saved(folder):
    records = map(json.loads, (folder / TIMELINES).read_text().splitlines())
    return {record["key"]: Steps.from_record(record) for record in records}


def assert_describes(steps, values):
    for (first, last), low, high in zip(steps.places.T, *steps.feature("a")[:2], strict=True):
        assert (low, high) == (values[first - 1 : last].min(), values[first - 1 : last].max())


@pytest.mark.parametrize("limit", [{"_MOST_TICKS": 128}, {"_MOST_BYTES": 64_000}])
def test_a_key_is_followed_from_before_its_incident_within_the_limits(tmp_path, monkeypatch, limit):
    for name, value in (limit | {"SHOWN_KEYS": 4}).items():
        monkeypatch.setattr(live, name, value)
    fleet = Fleet()
    fleet.feed(LiveHistory(SPEC, tmp_path), range(TICKS))
    histories = saved(tmp_path)
    (worst, steps), *others = histories.items()
    assert (worst, len(others)) == ("key-11", 3)
    assert FAULT - 200 < steps.places[0, 0] < FAULT - 64
    for key, steps in histories.items():
        assert steps.counts.sum() == TICKS + 1 - steps.places[0, 0]
        assert_describes(steps, fleet.values[:, int(key.removeprefix("key-"))])


def test_a_restart_keeps_the_history_and_marks_the_events_that_it_lost(tmp_path):
    fleet = Fleet()
    fleet.feed(LiveHistory(SPEC, tmp_path), range(100))
    fleet.feed(LiveHistory(SPEC, tmp_path / "unwritable"), range(100, 150))
    fleet.feed(LiveHistory(SPEC, tmp_path), range(150, 200))
    steps = saved(tmp_path)["key-3"]
    assert (steps.counts.sum(), steps.places[0, steps.holes()].tolist()) == (150, [151])
    assert_describes(steps, fleet.values[:, 3])


def test_events_that_come_again_after_a_crash_are_kept_once(tmp_path):
    Fleet().feed(LiveHistory(SPEC, tmp_path), range(100))
    fleet = Fleet()
    fleet.feed(LiveHistory(SPEC, tmp_path / "unwritable"), range(80))
    fleet.feed(LiveHistory(SPEC, tmp_path), range(80, 120))
    steps = saved(tmp_path)["key-3"]
    assert steps.counts.sum() == 120
    assert_describes(steps, fleet.values[:, 3])


def test_a_key_that_expired_starts_a_new_history(tmp_path):
    fleet, history = Fleet(), LiveHistory(SPEC, tmp_path)
    fleet.feed(history, range(100))
    fleet.monitors[3] = KeyMonitor(SPEC, "key-3")
    fleet.feed(history, range(100, 130))
    histories = saved(tmp_path)
    assert (histories["key-2"].counts.sum(), histories["key-3"].counts.sum()) == (130, 30)
    assert_describes(histories["key-3"], fleet.values[100:, 3])


@pytest.mark.parametrize("content", ["{", "[]", '{"key": "key-3"}'])
def test_a_damaged_history_starts_afresh(tmp_path, caplog, content):
    (tmp_path / TIMELINES).write_text(content)
    Fleet().feed(LiveHistory(SPEC, tmp_path), range(10))
    assert "starts afresh" in caplog.text
    assert [steps.counts.sum() for steps in saved(tmp_path).values()] == [10] * KEYS


def test_a_history_that_is_saved_in_slices_is_the_same_and_appears_whole(tmp_path):
    (whole := tmp_path / "whole").mkdir()
    Fleet().feed(LiveHistory(SPEC, whole), range(200))
    history, slices = LiveHistory(SPEC, tmp_path), 0
    Fleet().feed(history, range(200), save=False)
    history.is_due = True
    while not (tmp_path / TIMELINES).exists() and slices < 100:
        history.save(seconds=0)
        slices += 1
    assert slices > KEYS and (tmp_path / TIMELINES).read_bytes() == (whole / TIMELINES).read_bytes()
