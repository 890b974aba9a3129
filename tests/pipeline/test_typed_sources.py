"""JSON Lines, Parquet and river's data sets."""

import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.pipeline.errors import JobError
from isoline.pipeline.job.loading import make_job
from isoline.pipeline.read import files, parquet
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.pipeline.read.survey import survey
from tests.pipeline.helpers import job_for, jsonl_text, make_events, read, write

EVENTS = make_events()
NESTED = [
    {"meta": {"time": e["time"], "machine": e["machine"]}, "read": {"temp": e["temp"]}, "tags": [1, 2]}
    for e in make_events(4000)
]


@pytest.mark.parametrize(
    "text",
    [
        jsonl_text(EVENTS),
        "\ufeff" + jsonl_text(EVENTS).replace("\n", "\r\n \r\n"),
        jsonl_text([event | {"temp": str(event["temp"])} for event in EVENTS]),
        jsonl_text([event | {"time": int(event["time"].timestamp()) * 1000} for event in EVENTS]),
        jsonl_text(EVENTS).replace('"temp"', '"Temp"').replace('"Temp"', '"temp"', 9),
    ],
    ids=["clean", "BOM, CRLF and blank lines", "numbers as text", "epoch", "changing case"],
)
def test_a_json_form_gives_the_clean_events(tmp_path, text):
    assert read(write(tmp_path / "a.jsonl", text)) == (EVENTS, [])


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_nested_fields_have_dotted_names(tmp_path, name):
    path = write(tmp_path / name, NESTED)
    events, _ = read(path, key="meta.machine", time="meta.time")
    last = NESTED[-1]
    assert events[-1] == {
        "meta.machine": "7",
        "meta.time": last["meta"]["time"],
        "read.temp": last["read"]["temp"],
    }
    events, _ = read(path, key=None, time=None, ignore=["meta"], keep=["tags"])
    assert events[-1] == {"tags": "[1,2]", "read.temp": last["read"]["temp"]}
    events, _ = read(path, key=None, time=None, keep=["meta"])
    assert set(events[-1]) == {"meta.time", "meta.machine", "read.temp"}


def test_a_json_field_may_first_appear_far_down(tmp_path):
    path = write(tmp_path / "a.jsonl", [{"x": 1}] * 50_000 + [{"x": 1, "y": 2, "order": "12"}])
    assert read(path, key=None, time=None)[0][-1] == {"x": 1, "y": 2}
    assert read(path, key=None, time=None, features=["y"])[0][-1] == {"y": 2}
    with pytest.raises(JobError, match="no column 'z'"):
        read(path, key=None, time=None, features=["z"])


CELLS = st.sampled_from([None, 1, 2.5, True, "3", "warm", "n/a", [1], {"z": 4}])


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.dictionaries(st.sampled_from(["machine", "x", "y"]), CELLS), max_size=4), st.booleans())
def test_json_events_do_not_depend_on_their_block(rows, named):
    layout = Layout.of(job_for("-", time=None, features=["x", "y"] if named else None))
    lines = [json.dumps(row).encode() + b"\n" for row in rows * 40]

    def events(size):
        decoder, found, rejected = JsonDecoder(layout), [], []
        for start in range(0, len(lines), size):
            part = lines[start : start + size]
            for batch, unusable in decoder.decode(
                Lines.of_messages("", range(start, start + len(part)), part)
            ):
                found += [
                    {name: cell for name, cell in e.items() if cell is not None} for e in batch.to_pylist()
                ]
                rejected += unusable
        return found, rejected

    assert events(1) == events(36)


def test_parquet_types(tmp_path):
    table = pa.table(
        {
            "time": pa.array([date(2024, 3, 1)]),
            "machine": pa.array(["007"], pa.large_string()).dictionary_encode(),
            "price": [Decimal("1.25")],
            "count": pa.array([2**63], pa.uint64()),
            "half": pa.array([0.5], pa.float32()),
            "ok": [True],
            "blob": [b"\xff"],
            "stamp": pa.array([1], pa.timestamp("ns")),
        }
    )
    pq.write_table(table, path := str(tmp_path / "a.parquet"))
    numbers = {"price": 1.25, "count": 2.0**63, "half": 0.5, "ok": 1}
    assert read(path)[0] == [{"time": datetime(2024, 3, 1, tzinfo=UTC), "machine": "007", **numbers}]
    assert survey(job_for(path)).layout.left_out == {"blob": "of type binary", "stamp": "times"}
    assert read(path, keep=["blob", "stamp", "price"])[0][0]["price"] == "1.25"


def test_a_time_outside_the_calendar_is_rejected(tmp_path):
    pq.write_table(
        pa.table({"time": pa.array([0, 2**62], pa.timestamp("us")), "x": [1, 2]}),
        path := str(tmp_path / "a.parquet"),
    )
    events, rejected = read(path, key=None)
    assert (len(events), rejected[0]["row"], rejected[0]["reason"][-13:]) == (1, 2, "is not a time")


def test_parts_of_a_parquet_file_keep_their_row_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_SPLIT_BYTES", 0)
    monkeypatch.setattr(parquet, "_ROWS_PER_PART", 20)
    pq.write_table(pa.table({"x": range(1, 71)}), path := str(tmp_path / "a.parquet"), row_group_size=10)
    source = job_for(path).source
    parts = files.split_part(*files.find_parts(source))
    chunks = [chunk for part in parts for chunk in files.read_part(part, source, lambda _: True)]
    assert len(parts) == 4
    assert [row for chunk in chunks for row in chunk.rows] == [*range(1, 71)]
    assert all(chunk.columns["x"].to_pylist() == chunk.rows.tolist() for chunk in chunks)


def test_the_class_of_a_data_set_is_its_label_but_a_measured_target_is_a_feature():
    bananas = survey(make_job({"source": {"dataset": "bananas"}})).layout
    assert (bananas.features, bananas.spec.label) == (("1", "2"), "target")
    assert survey(make_job({"source": {"dataset": "WaterFlow"}, "time": "Time"})).layout.features == (
        "target",
    )


@pytest.mark.parametrize("name", ["CreditCard", "Shutle", "base"])
def test_only_bundled_data_sets_are_opened(name):
    with pytest.raises(JobError, match=r"does not come with river; choose from .*Shuttle"):
        survey(make_job({"source": {"dataset": name}}))
