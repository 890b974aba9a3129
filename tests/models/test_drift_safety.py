"""No use of L2Drift reaches unchecked memory; fleets and saved models give what one model would."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.random import default_rng

from isoline import L2Drift
from isoline.kernels.drift.layout import HEAD, LOG_HEAD
from isoline.models.drift.fleet import update_keys
from isoline.models.drift.quiet import QuietWindows
from isoline.models.events.rows import Rows
from isoline.models.state import StateError, pack, unpack
from tests.models.drift_format_1 import FOLDER, MODELS, stream


def still_finds_a_jump(drift, width):
    rng = default_rng(1)
    drift.update_many(rng.normal(size=(5000, width)))
    return any(
        w.drift for w in L2Drift.from_bytes(drift.to_bytes()).update_many(rng.normal(9, 1, (1500, width)))
    )


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer signal")
def test_a_model_goes_on_after_interrupts():
    rng, drift, interrupts = default_rng(0), L2Drift(64, false_alarm_rate=0.05), 0
    rows = rng.normal(size=(200_000, 3))
    drift.update_many(rows[:5000])
    handler = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        for seconds in rng.uniform(0.0001, 0.005, 100):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
                drift.update_many(rows)
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            except KeyboardInterrupt:
                interrupts += 1
    finally:
        signal.signal(signal.SIGVTALRM, handler)
    assert interrupts > 90 and still_finds_a_jump(drift, 3)


def test_threads_share_a_model_and_lose_no_event():
    drift, rows, interval = L2Drift(64), default_rng(0).normal(size=(6400, 3)), sys.getswitchinterval()

    def work(thread):
        for block in np.split(rows, 100):
            if thread % 2:
                drift.update_many(block)
                drift.to_bytes()
            for row in () if thread % 2 else block.tolist():
                drift.update(dict(enumerate(row)))

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert drift.get_state()["header"]["taken"] == 4 * 6400 and still_finds_a_jump(drift, 3)


def leaves(tree):
    for name, value in tree.items():
        yield from leaves(value) if isinstance(value, dict) else [(tree, name)]


def altered(value, rng):
    extremes = [-(2**62), -300, -1, 0, 1, 3, 255, 256, 2**31, 2**62]
    if not isinstance(value, np.ndarray):
        return [*extremes, 1e300, -0.5, None, "x", [], [0] * 9, True, False][rng.integers(len(extremes) + 8)]
    if value.size and rng.random() < 0.7:
        value = value.copy()
        choices = extremes if value.dtype.kind == "i" else [*extremes, 3e38, -3e38, 1e-40, np.nan, np.inf]
        value[rng.random(value.shape) < rng.choice([0.05, 1])] = rng.choice(choices)
        return value
    return [
        value[:-1],
        value[..., :-1],
        np.concatenate([value, value]),
        value.ravel(),
        np.zeros(value.shape, "i1"),
    ][rng.integers(5)]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["sampling", "learned", "pinned", "timed"])
@pytest.mark.parametrize("version", [1, 2])
def test_altered_state_is_refused_or_harmless(name, version):
    """`make test-bounds` runs this with Numba's bounds checks, so that any stray index raises."""
    rng, saved, opened = default_rng(0), (FOLDER / f"{name}.isoline").read_bytes(), 0
    saved = saved if version == 1 else L2Drift.from_bytes(saved).to_bytes()
    options, _, seen = MODELS[name]
    later = stream(seen, seen + 1100, options)
    later.loc[900:, "a"] += 5
    for _ in range(150):
        state = unpack("L2Drift", saved)
        places = [(tree, key) for tree, key in leaves(state) if tree is not state["options"]]
        tree, key = places[rng.integers(len(places))]
        tree[key] = altered(tree[key], rng)
        with suppress(StateError):
            drift = L2Drift.from_bytes(pack("L2Drift", state))
            opened += 1
            drift.update_many(later)
            drift.finish()
    assert 0 < opened < 150


@pytest.mark.parametrize(
    ("name", "index"), [("columns", -1), ("columns", 2), ("pairs", 2), ("pairs", -(2**40))]
)
def test_an_index_outside_the_model_is_refused(name, index):
    state = L2Drift().pin(default_rng(0).normal(size=(300, 2))).get_state()
    state["fitted"][name][0, 0] = index
    with pytest.raises(StateError, match=name):
        L2Drift.from_bytes(pack("L2Drift", state))


def test_a_clone_with_attributes_is_a_copy():
    drift, rows = L2Drift(), default_rng(0).normal(size=(3000, 2))
    drift.update_many(rows)
    assert drift.clone(include_attributes=True).update_many(rows) == drift.update_many(rows)
    assert drift.clone({"false_alarm_rate": 0.1}, include_attributes=True).false_alarm_rate == 0.1
    with pytest.raises(ValueError, match="seed cannot change"):
        drift.clone({"seed": 1}, include_attributes=True)


@pytest.mark.parametrize("shape", [(3000,), (3000, 2)])
def test_masked_values_are_missing(shape):
    rng = default_rng(0)
    values, mask = rng.normal(size=shape), rng.random(shape) < 0.2
    masked, gaps = np.ma.array(np.where(mask, -9999, values), mask=mask), np.where(mask, np.nan, values)
    assert L2Drift().update_many(masked) == L2Drift().update_many(gaps)
    assert L2Drift().pin(masked).to_bytes() == L2Drift().pin(gaps).to_bytes()
    one, other = L2Drift(), L2Drift()
    for cell, gap in zip(masked.ravel(), gaps.ravel(), strict=True):
        one.update(cell)
        other.update(gap)
    assert one.last_window == other.last_window


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 1000),
    window=st.sampled_from([32, 512, "1h"]),
    labelled=st.booleans(),
    cyclic=st.booleans(),
)
def test_a_fleet_gives_each_key_the_windows_that_it_would_have_alone(seed, window, labelled, cyclic):
    rng, keys, n = default_rng(seed), 4, 3000
    values = rng.normal(size=(keys, n, 2)) + 5 * (np.arange(n)[:, None] > rng.integers(2000, n, (keys, 1, 1)))
    values[0, :, 1] = np.nan
    times, kinds = np.arange(n) * 60_000_000, rng.choice(list("abc"), (keys, n))
    cycles = np.where(np.arange(n)[:, None] < 100, np.nan, rng.normal(size=(keys, n, 2)))
    template = L2Drift(window, categorical=["kind"] * labelled)

    def block(key, row):
        rows = Rows(("a", "b"), values[key, row], times[row], {"kind": kinds[key, row].tolist()})
        return rows, cycles[key, row] if cyclic else None

    models, found = [template.blank() for _ in range(keys)], [[] for _ in range(keys)]
    cuts = np.sort(rng.integers(0, n, (40, keys)), axis=0)
    for begin, end in pairwise([np.zeros(keys, int), *cuts, np.full(keys, n)]):
        key, row = np.repeat(range(keys), end - begin), np.concatenate([*map(np.arange, begin, end)])
        rows, own_cycles = block(key, row)
        quiet, others = update_keys(models, rows, np.append(0, np.cumsum(end - begin)), own_cycles)
        windows = [*map(quiet.window, range(len(quiet.log)))]
        assert quiet.findings() == [each.findings() for each in windows]
        closed = [*zip(quiet.models, quiet.rows, windows, strict=True), *others]
        for k, place, each in sorted(closed, key=lambda entry: entry[2].end):
            assert (key[place], row[place] + 1) == (k, each.seen)
            found[k].append(each)
    for key in range(keys):
        rows, own_cycles = block(key, np.arange(n))
        assert found[key] and found[key] == template.clone().update_many(rows, cycles=own_cycles)
        assert models[key].last_window == found[key][-1]


@pytest.mark.parametrize("name", MODELS)
def test_a_model_of_format_1_carries_on(name):
    options, _, seen = MODELS[name]
    drift = L2Drift.from_bytes((FOLDER / f"{name}.isoline").read_bytes())
    assert drift._get_params() == L2Drift(**options)._get_params()
    windows = L2Drift.from_bytes(drift.to_bytes()).update_many(stream(seen, seen + 1500, options))
    expected = json.loads((FOLDER / "windows.json").read_text())[name]
    assert [[w.start, w.end, pytest.approx(w.l2, abs=0.01)] for w in windows] == expected
    assert not any(window.drift for window in windows)


@pytest.mark.parametrize("name", ["learned", "pinned", "timed"])
def test_a_reference_of_format_1_finds_a_shift_at_once(name):
    options, _, seen = MODELS[name]
    later = stream(seen, seen + 64, options)
    (window,) = L2Drift.from_bytes((FOLDER / f"{name}.isoline").read_bytes()).update_many(
        later.assign(b=later.b + 15)
    )
    change = window.changes[0]
    assert window.drift and change.feature == "b"
    assert (change.median_before, change.median_after) == pytest.approx((50, 65), abs=4)


def test_a_model_keeps_its_sample_only_until_it_is_fitted():
    drift, rng, sizes = L2Drift(), default_rng(0), []
    for level, rows in (0, 150), (0, 2000), (9, 150), (9, 2000):
        drift.update_many(rng.normal(level, 1, rows))
        sizes.append(drift.nbytes)
    assert sizes[0] == sizes[2] > sizes[1] == sizes[3]


def test_features_with_equal_shares_are_listed_by_name():
    quiet = QuietWindows(np.array([[0.0] * (LOG_HEAD + HEAD) + [1, 2, 1]]), ("c", "b", "a"))
    assert [*quiet.window(0).contributions.items()] == [("b", 0.5), ("a", 0.25), ("c", 0.25)]
    assert [part["feature"] for part in quiet.findings()[0]["contributions"]] == ["b", "a", "c"]
