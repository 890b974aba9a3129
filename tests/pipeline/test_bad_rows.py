"""A bad row is rejected with its place and reason, and costs no other row."""

import csv
import gzip
import io
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.pipeline.errors import JobError
from isoline.pipeline.read import chunk
from isoline.pipeline.read.delimited import CsvParser
from isoline.pipeline.read.dialect import Dialect
from isoline.pipeline.read.survey import survey
from tests.pipeline.helpers import csv_text, job_for, jsonl_text, make_events, read, write

EVENTS = make_events()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("2024-03-01,7,#DIV/0!,1", "temp: '#DIV/0!' is not a number"),
        ("2024-02-30,7,1,1", "time: '2024-02-30' is not a time"),
        ("12,7,1,1", "time: '12' is not a time"),
        ("2024-03-01,7,1", "the header has 4 fields, but this row has 3"),
        ("2024-03-01,7,1,1,1", "the header has 4 fields, but this row has 5"),
        ('2024-03-01,"7,1,1', "a quote is opened and never closed"),
        ("s,name,°C,l/min", "time: 's' is not a time"),
    ],
)
@pytest.mark.parametrize("at", [1, 30, 61])
def test_a_bad_csv_row(tmp_path, line, reason, at):
    lines = csv_text(EVENTS).splitlines()
    lines.insert(at, line)
    path = write(tmp_path / "a.csv", "Title\n\n" + "\n".join(lines))
    events, rejected = read(path)
    assert events == EVENTS
    assert [(r["source"], r["row"], r["reason"]) for r in rejected] == [(path, at + 3, reason)]
    assert "7" in rejected[0]["record"] or "name" in rejected[0]["record"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"temp": 1', "not JSON"),
        (b'{"temp": 1} {"temp": 2}', "not JSON"),
        (b'{"machine": "\xff"}', "not JSON"),
        (b'{"machine": "\\ud800"}', "not JSON"),
        (b"null", "not a JSON object"),
        (b'{"time": "2024-03-01", "temp": "warm"}', "temp: 'warm' is not a number"),
        (b'{"time": "2024-03-01", "temp": [1]}', "temp: '[1]' is not a number"),
    ],
)
@pytest.mark.parametrize("at", [3, 5000], ids=["first block", "later block"])
def test_a_bad_json_line(tmp_path, line, reason, at):
    lines = jsonl_text(EVENTS * 90).encode().splitlines()
    lines[at:at] = [b"", line]
    events, rejected = read(write(tmp_path / "a.jsonl", b"\n".join(lines)), places=True)
    assert [event["_row"] for event in events] == [*range(1, at + 1), *range(at + 3, len(lines) + 1)]
    assert [(record["row"], record["reason"][: len(reason)]) for record in rejected] == [(at + 2, reason)]


def test_a_column_of_mixed_codes_costs_no_rows_unless_it_is_named(tmp_path):
    path = write(
        tmp_path / "a.csv", [event | {"bay": "12" if i % 3 else "B7"} for i, event in enumerate(EVENTS)]
    )
    assert read(path) == (EVENTS, [])
    assert survey(job_for(path)).layout.left_out == {"bay": "numbers mixed with text, such as 'B7'"}
    assert [*map(len, read(path, features=["bay"]))] == [40, 20]


def fed(lines, size):
    """The rows and the rejected rows of a table t,x,note,y that comes in blocks of `size` lines."""
    parser = CsvParser("", Dialect(",", None, ("t", "x", "note", "y"), 0), lambda _: True)
    blocks = [
        "".join(line + "\n" for line in lines[i : i + size]).encode() for i in range(0, len(lines), size)
    ]
    chunks = [part for block in blocks for part in parser.feed(block, is_last=block is blocks[-1])]
    rows = {row: x for c in chunks for row, x in zip(c.rows.tolist(), c.columns["x"].tolist(), strict=True)}
    return rows, [record["row"] for part in chunks for record in part.rejected]


@pytest.mark.parametrize("size", [1, 7, 1000])
@pytest.mark.parametrize("apart", [1, 2, 5, 300])
@pytest.mark.parametrize("note", ["ok", '"ok"', '"a, b"'])
def test_two_stray_quotes_cost_one_row(size, apart, note):
    lines = [f"2024-03-01,{i},{note},1" for i in range(1, 401)]
    lines[49] = '2024-03-01,50,"cut off,1'
    lines[49 + apart] = f'2024-03-01,{50 + apart},pipe 5",1'
    assert fed(lines, size) == ({i: str(i) for i in range(1, 401) if i != 50}, [50])


def test_a_stray_quote_before_a_banner_or_on_every_line_swallows_no_row():
    rows = [f"2024-03-01,{i},ok,1" for i in range(20)]
    found, rejected = fed(['2024-03-01,"cu', *["restarting"] * 100, *rows, '2024-03-01,20,5",1'], 1000)
    assert ([*found.values()], rejected) == ([*map(str, range(21))], [*range(1, 102)])
    for line in '2024-03-01,1,"a,1', '2024-03-01,1,a","b':
        assert fed([line] * 30_000, 30_000) == ({}, [*range(1, 30_001)])


def test_a_stray_quote_holds_back_only_a_few_rows_of_a_live_file():
    parser = CsvParser("", Dialect(",", None, ("t", "x"), 0), lambda _: True)
    chunks = [*parser.feed(b'1,"2\n' + b"3,4\n" * 10)]
    assert (sum(len(part.rows) for part in chunks), parser.unfinished) == (10, b"")


def test_text_with_line_breaks_commas_and_numbers_stays_one_field():
    note = '"Flat 2\nSpringfield, IL, USA, 62704\nring twice"'
    assert fed(f"2024-03-01,7,{note},1\n".splitlines() * 3, 2) == ({1: "7", 2: "7", 3: "7"}, [])


def test_a_row_of_totals_is_no_event(tmp_path):
    events, rejected = read(write(tmp_path / "a.csv", "day,x\nMon,1\nTue,2\nTotal,3\n"), key=None, time=None)
    assert (events, rejected[0]["reason"]) == ([{"x": 1}, {"x": 2}], "a row of totals")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "no rows of data"),
        ("a.csv", "time,machine,x\n", "no rows of data"),
        ("a.csv", "time,machine,x,x\n2024-01-01,a,1,2\n", "2 columns are named 'x'"),
        ("a.csv", "time,machine,state\n2024-01-01,a,on\n", "no numeric column.*state is text, such as 'on'"),
        ("a.csv", "time,machnie,x\n2024-01-01,a,1\n", "key: .* no column 'machine'; did you mean 'machnie'"),
        ("a.csv.gz", gzip.compress(csv_text(EVENTS).encode())[:-20], "cannot be read"),
        ("a.csv.gz", "time,machine,x\n", "cannot be read"),
        ("a.parquet", "time,machine,x\n", "cannot be read as parquet"),
        ("a.json", '[\n{"x": 1}\n]', "JSON array"),
        ("a.json", '{\n  "x": 1\n}', "row 1: not JSON"),
        ("a.xlsx", "PK", "save it as CSV"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_file_that_cannot_be_used_is_named_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(JobError, match=message) as raised:
        read(write(tmp_path / name, content))
    assert name in str(raised.value)
    assert "\n" not in str(raised.value)


def test_a_slip_in_ignore_does_not_leave_the_column_in(tmp_path):
    path = write(tmp_path / "a.csv", EVENTS)
    with pytest.raises(JobError, match=r"ignore: .* did you mean 'temp'"):
        read(path, ignore=["tmep"])
    assert read(path, ignore=["humidity"])[0] == EVENTS


def test_a_direction_must_name_a_feature(tmp_path):
    with pytest.raises(JobError, match=r"detector\.direction: 'Temp' is not a feature; did you mean 'temp'"):
        read(write(tmp_path / "a.csv", EVENTS), detector={"direction": {"Temp": "up"}})


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.text('a,"\n é', min_size=1), st.text('b,"\n')), min_size=1, max_size=12),
    st.integers(1, 5),
)
def test_csv_cut_into_blocks_at_any_line_is_what_python_s_csv_wrote(rows, lines_per_block):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    lines = text.getvalue().encode().splitlines(keepends=True)
    parser = CsvParser("", Dialect(",", None, ("a", "b"), 0), lambda _: True)
    blocks = [b"".join(lines[i : i + lines_per_block]) for i in range(0, len(lines), lines_per_block)]
    chunks = [part for block in blocks for part in parser.feed(block)]
    cells = [
        (a, b or "") for c in chunks for a, b in zip(*(c.columns[n].to_pylist() for n in "ab"), strict=True)
    ]
    assert cells == rows
    assert [row for part in chunks for row in part.rows] == [*range(1, len(rows) + 1)]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text("aé\r\n", max_size=40), st.integers(4, 9), st.sampled_from(["utf-8", "utf-16", "cp1252"]))
def test_blocks_of_any_size_hold_the_lines_that_python_reads(text, size, encoding):
    with mock.patch.multiple(chunk, BLOCK_BYTES=size, _FIRST_BLOCK_BYTES=size):
        blocks = [*chunk.line_blocks(io.BytesIO(text.encode(encoding)), encoding)]
    lines = [line.removesuffix("\n") + "\n" for line in io.StringIO(text, newline=None)]
    assert [line for block in blocks for line in block.decode().splitlines(keepends=True)] == lines
