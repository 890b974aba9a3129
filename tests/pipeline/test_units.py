"""Numbers with units, as dashboards export them."""

import pytest

from isoline.models.events.numbers import read_number
from isoline.pipeline.errors import JobError
from isoline.pipeline.read.layout import Layout
from isoline.pipeline.read.live import JsonDecoder, Lines
from isoline.pipeline.read.survey import survey
from isoline.pipeline.write.encode import json_lines
from tests.pipeline.helpers import job_for, read, write

COLUMNS = [
    {"21.5 °C": 21.5, "-3°C": -3, "20": 20, "n/a": None},
    {"900 ms": 0.9, "1.02 s": 1.02, "250µs": 0.00025, "1.5 mins": 90, "2 hours": 7200, "0": 0},
    {"512 B": 512, "1.5 KiB": 1536, "2 MB": 2e6, "1 GiB": 2**30},
    {"1.2K req/s": 1200, "950 req/s": 950},
    {"950": 950, "1.25 K": 1250, "3 Mil": 3e6},
    {"80 kb/s": 8e4, "1.5 Mb/s": 1.5e6},
    {"1013 hPa": 1013, "1.0e3 hPa": 1000},
    {"12.5 m³/h": 12.5},
    {"1 error": 1, "3 errors": 3},
]


def values(path, **settings):
    events, rejected = read(path, key=None, time=None, **settings)
    return [event.get("x") for event in events], [record["reason"] for record in rejected]


def column(folder, cells, name="a.csv"):
    return write(folder / name, [{"x": cell, "y": 1.5} for cell in cells])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
@pytest.mark.parametrize("cells", COLUMNS, ids=lambda cells: next(iter(cells)))
def test_a_column_is_read_in_its_base_unit(tmp_path, cells, name):
    assert values(column(tmp_path, cells, name)) == (pytest.approx([*cells.values()]), [])


@pytest.mark.parametrize("cells", COLUMNS, ids=lambda cells: next(iter(cells)))
def test_a_stream_reads_units_as_a_file_does(cells):
    decoder = JsonDecoder(Layout.of(job_for("-", key=None, time=None)))
    messages = json_lines([{"x": cell} for cell in cells]).splitlines()
    ((events, rejected),) = decoder.decode(Lines.of_messages("", range(len(cells)), messages))
    assert (events["x"].tolist(), rejected) == (pytest.approx([*cells.values()]), [])


def test_units_go_with_decimal_commas(tmp_path):
    path = write(tmp_path / "a.csv", "x;y\n21,5 °C;a\n1.020,25 °C;b\n")
    assert values(path) == ([21.5, 1020.25], [])


def test_a_stray_cell_in_another_unit_or_none_costs_its_row(tmp_path):
    found, reasons = values(column(tmp_path, ["900 ms"] * 30 + ["5 kB", "900"]))
    assert (len(found), reasons) == (30, [f"x: '{cell}' is not a number in s" for cell in ("5 kB", "900")])
    assert values(column(tmp_path, ["900"] * 30 + ["5 ms"]))[1] == ["x: '5 ms' is not a number"]


def test_units_that_cannot_be_converted_stop_the_job_unless_ignored(tmp_path):
    path = column(tmp_path, ["21.5 °C", "70.1 °F"] * 5)
    with pytest.raises(JobError, match=r"'x' is in units that cannot be converted \(°C, °F\).*ignore"):
        values(path)
    assert values(path, ignore=["x"]) == ([None] * 10, [])


@pytest.mark.parametrize(
    "cells",
    [["12C", "7C"], ["12A", "7B"], ["1st", "2nd"], ["5 AM", "6 PM"], ["12 Main St", "3 Elm Rd"], ["1h 30m"]],
    ids=str,
)
def test_codes_and_words_are_no_quantities(tmp_path, cells):
    layout = survey(job_for(column(tmp_path, cells * 5), key=None, time=None)).layout
    assert (layout.features, layout.left_out["x"][:4]) == (("y",), "text")


def test_a_long_cell_is_no_quantity():
    assert read_number("1 " * 1_000_000 + "s", unit="s") is None
