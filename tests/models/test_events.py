import json
import math
import sys
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import orjson
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.models.events.keys import MAX_KEY_LENGTH, join_key, key_fields
from isoline.models.events.rows import array_to_rows, table_to_rows
from isoline.models.events.times import NO_TIME
from isoline.models.monitor.spec import MonitorSpec, RunOptions
from isoline.models.monitor.splitting import Splitter, split_events
from isoline.models.options import MAX_FEATURES

NOON = 1_700_049_600  # 2023-11-15T12:00:00Z


def cells_by_key(blocks):
    """Each event's present values, which must not depend on the batch that it came in."""
    return {
        key: [
            {name: value for name, value in zip(block.rows.names, row, strict=True) if not math.isnan(value)}
            for row in block.rows.values.tolist()
        ]
        for key, block in blocks.items()
    }


@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist, pa.Table.from_pylist])
def test_numbers_become_features_and_other_fields_do_not(form):
    event = {"k": "007", "t": NOON, "x": 1.5, "on": True, "gap": None, "note": "12", "serial": 4, "order": 9}
    event |= {"y": 0, "motor": {"rpm": 900}, "meta": {"build": 7}, "_source": "f.csv", "_row": 2}
    spec = MonitorSpec(key="k", time="t", ignore=["serial", "meta"], keep=["order"], label="y")
    blocks, rejected = split_events(spec, form([event, event | {"k": "8"}, event | {"x": None}]))
    full = {"x": 1.5, "on": 1.0, "motor.rpm": 900.0}
    assert cells_by_key(blocks) == {"007": [full, {"on": 1.0, "motor.rpm": 900.0}], "8": [full]}
    carried = {name: column.tolist() for name, column in blocks["8"].carried.items()}
    assert carried == {"source": ["f.csv"], "row": [2], "order": [9], "label": [0]}
    assert rejected == []


def test_named_features_are_read_from_text():
    events = [{"x": " 2.5", "y": Decimal("1.25")}, {"x": "NA", "y": np.float32(3)}]
    blocks, rejected = split_events(MonitorSpec(features=["x", "y"]), events)
    assert (cells_by_key(blocks), rejected) == ({"": [{"x": 2.5, "y": 1.25}, {"y": 3.0}]}, [])


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"k": None}, "k: the key is missing"),
        ({"k": ""}, "k: the key is missing"),
        ({"k": "x" * (MAX_KEY_LENGTH + 1)}, "k: the key has more than 4,096 characters"),
        ({"t": None}, "t: the time is missing"),
        ({"t": "yesterday"}, "t: 'yesterday' is not a time"),
        ({"t": 1e30}, "is not a time"),
        ({"x": "warm"}, "x: 'warm' is not a number"),
        ({"x": [1, 2]}, "x: '[1,2]' is not a number"),
        ({"x": -math.inf}, "x: the value is infinite"),
        ({"x": 10**400}, "x: the value is infinite"),
        ({"x": math.nan}, "no feature has a value"),
    ],
)
def test_a_bad_row_is_rejected_with_its_place_and_reason(change, reason):
    events = [{"k": "a", "t": NOON, "x": 1.0, "_source": "f", "_row": row} for row in range(20)]
    events[7] |= change
    blocks, (rejected,) = split_events(MonitorSpec(key="k", time="t", features=["x"]), events)
    assert (list(blocks), len(blocks["a"])) == (["a"], 19)
    assert (rejected["source"], rejected["row"]) == ("f", 7)
    assert reason in rejected["reason"]
    assert {"k", "t", "x"} - {*change} <= set(json.loads(rejected["record"])) <= {"k", "t", "x"}


@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
@pytest.mark.parametrize(
    "time",
    [
        NOON,
        float(NOON),
        NOON * 1000,
        "2023-11-15T12:00:00Z",
        "2023-11-15T07:00:00-05:00",
        "2023-11-15 13:00:00",
        datetime(2023, 11, 15, 12, tzinfo=UTC),
        datetime(2023, 11, 15, 13),
    ],
)
def test_spellings_of_a_time_agree_and_naive_ones_are_in_the_jobs_zone(time, form, count):
    spec = MonitorSpec(time="t", detector={"timezone": "Europe/Paris"})
    blocks, _ = split_events(spec, form([{"t": time, "x": 1}] * count))
    assert blocks[""].rows.times.tolist() == [NOON * 10**6] * count


def test_keys_with_fields_of_their_own_get_narrow_blocks():
    events = [{"k": k, f"sensor{k}": 1.0} for _ in range(2) for k in range(MAX_FEATURES + 50)]
    blocks, rejected = split_events(MonitorSpec(key="k"), events)
    assert rejected == []
    assert all(block.rows.names == (f"sensor{k}",) and len(block) == 2 for k, block in blocks.items())


def test_a_row_with_too_many_features_is_rejected():
    wide = {f"x{j}": 1.0 for j in range(MAX_FEATURES + 1)}
    blocks, (rejected,) = split_events(MonitorSpec(), [{"x0": 2.0}, wide])
    assert cells_by_key(blocks) == {"": [{"x0": 2.0}]}
    assert f"more than {MAX_FEATURES} features" in rejected["reason"]


CELL = (
    st.none()
    | st.floats()
    | st.integers()
    | st.booleans()
    | st.text(max_size=3)
    | st.lists(st.none(), max_size=1)
)
EVENT = st.dictionaries(st.sampled_from("ktxyc"), CELL | st.dictionaries(st.just("z"), CELL))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(EVENT, max_size=20), st.sampled_from([None, ["x", "y.z"]]), st.sampled_from([None, "t"]))
def test_every_row_is_kept_or_rejected_whatever_batch_it_is_in(events, features, time):
    spec = MonitorSpec(key="k", time=time, features=features, keep=["y"], detector={"categorical": ["c"]})
    blocks, rejected = split_events(spec, events)
    assert sum(map(len, blocks.values())) + len(rejected) == len(events)
    singly, singly_rejected = {}, []
    for event in events:
        one, refused = split_events(spec, [event])
        singly_rejected += refused
        for key, cells in cells_by_key(one).items():
            singly.setdefault(key, []).extend(cells)
    assert (cells_by_key(blocks), rejected) == (singly, singly_rejected)


@pytest.mark.parametrize(
    ("model", "fields", "message"),
    [
        (MonitorSpec, {"key": "k", "features": ["k"]}, "is the key"),
        (MonitorSpec, {"detector": {"seasonality": "day"}}, "set time"),
        (MonitorSpec, {"drift": {"window": "1h"}}, "set time"),
        (MonitorSpec, {"drift": None, "on_drift": "adapt"}, "needs drift"),
        (MonitorSpec, {"features": list("abcde"), "detector": {"lags": 255}}, "limit is 4 features"),
        (RunOptions, {"start_from": "models/", "save_models": "models"}, "must differ"),
    ],
)
def test_contradictory_settings_are_refused(model, fields, message):
    with pytest.raises(ValueError, match=message):
        model(**fields)


@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
@settings(max_examples=60, derandomize=True, deadline=None)
@given(rows=st.lists(st.tuples(*[st.none() | st.text("a|\\", max_size=3)] * 3), min_size=1, max_size=12))
def test_each_combination_of_key_columns_is_a_key_that_gives_them_back(form, rows):
    columns = ("host", "disk", "metric")
    events = [dict(zip(columns, row, strict=True)) | {"x": i} for i, row in enumerate(rows)]
    blocks, rejected = split_events(MonitorSpec(key=columns), form(events))
    expected = {}
    for i, row in enumerate(rows):
        if any(row):
            expected.setdefault(tuple(cell or "" for cell in row), []).append({"x": i})
    assert {
        tuple(key_fields(columns, key).values()): cells for key, cells in cells_by_key(blocks).items()
    } == expected
    assert set(blocks) == set(map(join_key, expected))
    assert [record["reason"] for record in rejected] == ["host, disk, metric: the key is missing"] * sum(
        not any(row) for row in rows
    )


def test_mixed_blocks_keep_the_order_of_events_and_list_only_keys_that_have_one():
    splitter = Splitter(MonitorSpec(key="k"))
    splitter.add([{"k": "b", "x": 1}, {"k": "bad", "x": math.inf}, {"k": "a", "x": 2}])
    splitter.add([{"k": " b", "x": 3}])
    keys, ((block, codes),) = splitter.take_mixed()
    assert (keys, codes.tolist(), block.rows.values.ravel().tolist()) == (["b", "a"], [0, 1, 0], [1, 2, 3])


@pytest.mark.parametrize("field", ["x", "k", "t", "note", "_source", "_row", "name"])
@pytest.mark.parametrize("letter", ["9", "\x01", "\U0001f600"])
def test_a_rejected_record_is_small_whatever_part_of_the_row_is_huge(field, letter):
    huge = letter * 1_100_000
    event = {"k": "a", "t": NOON, "x": math.inf} | ({huge: math.inf} if field == "name" else {field: huge})
    spec = MonitorSpec(key="k", time="t", features=None if field == "name" else ["x"])
    blocks, (rejected,) = split_events(spec, [event])
    assert (blocks, len(orjson.dumps(rejected)) < 250_000) == ({}, True)
    assert field == "name" or {"k", "t", "x"} <= set(json.loads(rejected["record"]))


@pytest.mark.parametrize("index", [["t"], ["k", "t"], ["t", "k"]])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_pandas_index_may_hold_the_time_and_the_key(index, zone):
    times = pd.date_range("2026-01-05", periods=4, freq="min", tz=zone)
    frame = pd.DataFrame({"t": times, "k": [7, 8] * 2, "x": [1, "off", 2.5, None], "y": range(4)})
    indexed = frame.set_index(index).rename_axis([name if name == "k" else None for name in index])
    blocks, rejected = split_events(MonitorSpec(key="k", time="t"), indexed)
    cells = {"7": [{"x": 1, "y": 0}, {"x": 2.5, "y": 2}], "8": [{"y": 1}, {"y": 3}]}
    assert (cells_by_key(blocks), rejected) == (cells, [])
    micros = [round(time.timestamp()) * 10**6 for time in times]
    assert blocks["8"].rows.times.tolist() == micros[1::2]
    assert table_to_rows(indexed, None, UTC, ()).times.tolist() == micros


def test_a_time_column_goes_before_the_index_and_a_bad_time_is_named():
    frame = pd.DataFrame({"t": [NOON, None], "x": 1.0}, pd.date_range("2026-01-05", periods=2))
    rows = table_to_rows(frame, "t", UTC, ())
    assert (rows.names, rows.times.tolist()) == (("x",), [NOON * 10**6, NO_TIME])
    with pytest.raises(ValueError, match="'soon' is not a time"):
        table_to_rows(frame.assign(t=[NOON, "soon"]), "t", UTC, ())


@pytest.mark.parametrize("kind", [float, int, object, str])
@pytest.mark.parametrize("form", [lambda array: array, list])
def test_a_masked_value_is_a_gap(kind, form):
    array = np.ma.array(np.array([[1, -9999], [3, 4]]).astype(kind), mask=[[0, 1], [0, 0]])
    np.testing.assert_array_equal(array_to_rows(form(array), ()).values, [[1, np.nan], [3, 4]])


@pytest.mark.filterwarnings("ignore:.*masked element")
def test_a_masked_cell_of_an_event_is_missing():
    events = [{"k": "a", "x": np.ma.masked, "y": 1}, {"k": np.ma.masked, "x": 1, "y": 1}]
    for features in None, ["x", "y"]:
        blocks, (rejected,) = split_events(MonitorSpec(key="k", features=features), events)
        assert (cells_by_key(blocks), rejected["reason"]) == ({"a": [{"y": 1}]}, "k: the key is missing")


@pytest.mark.parametrize("form", [list, pa.RecordBatch.from_pylist])
@pytest.mark.parametrize("key", ["host", "number", ("host", "number")])
def test_splitting_runs_no_python_for_each_key(form, key):
    def lines_run(count):
        events = form([{"host": f"h{i}", "number": i, "x": 0.5} for i in range(count)])
        splitter, steps = Splitter(MonitorSpec(key=key, features=["x"])), []

        def trace(*_):
            steps.append(None)
            return trace

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            splitter.add(events)
            keys, _ = splitter.take_mixed()
        finally:
            sys.settrace(before)
        assert len(keys) == count
        return len(steps)

    assert lines_run(100) + 100 > lines_run(2000)
