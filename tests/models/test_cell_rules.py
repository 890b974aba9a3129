"""The quick ways to read a time or a number give what the plain ones give."""

import math
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isoline.models.events.cells import MISSING
from isoline.models.events.numbers import Notation, parse_numbers, read_number, to_number
from isoline.models.events.times import NO_TIME, parse_times, to_microseconds

PARIS = ZoneInfo("Europe/Paris")
NOON = 1_700_049_600  # 2023-11-15T12:00:00Z


def each_way(cell):
    """Alone, in a short list, in a long one, and among other kinds of cell."""
    lists = [cell], [cell] * 20, [cell, "x", None, datetime.now()] * 5
    return {to_microseconds(cell, PARIS), *(int(parse_times(cells, "Europe/Paris")[0]) for cells in lists)}


@pytest.mark.parametrize(
    "cell",
    [
        *(NOON * unit for unit in (1, 1.0, 10**3, 10**6, 10**9)),
        str(NOON),
        np.int64(NOON),
        Decimal(NOON),
        "2023-11-15T12:00:00Z",
        " 2023-11-15 13:00 ",
        "2023-11-15 13:00:00 CET",
        "2023-11-15T07:00:00-0500",
        "15 Nov 2023 13:00",
        datetime(2023, 11, 15, 13),
        datetime(2023, 11, 15, 21, tzinfo=ZoneInfo("Asia/Tokyo")),
        np.datetime64("2023-11-15T13:00:00", "ns"),
        pd.Timestamp("2023-11-15T12:00Z"),
    ],
    ids=repr,
)
def test_every_way_reads_a_time_alike(cell):
    assert each_way(cell) == {NOON * 10**6}


@pytest.mark.parametrize("cell", [None, math.nan, pd.NaT, pd.NA, np.datetime64("NaT"), "", "#N/A"], ids=repr)
def test_every_way_finds_a_time_missing(cell):
    assert each_way(cell) == {NO_TIME}


def test_a_date_is_its_midnight():
    assert each_way(date(2023, 11, 15)) == {(NOON - 13 * 3600) * 10**6}


@pytest.mark.parametrize("day", [datetime(2026, 3, 29), datetime(2026, 10, 25)])
def test_times_that_the_clocks_skip_or_repeat_are_read_as_python_does(day):
    clocks = [day + timedelta(minutes=10 * i) for i in range(30)]
    expected = [round(clock.replace(tzinfo=PARIS).astimezone(UTC).timestamp()) * 10**6 for clock in clocks]
    for cells in (
        clocks,
        pa.array(clocks),
        [*map(str, clocks)],
        [f"{clock:%d %b %Y %H:%M}" for clock in clocks],
    ):
        assert parse_times(cells, "Europe/Paris").tolist() == expected


@pytest.mark.parametrize("word", sorted(MISSING))
def test_a_missing_word_is_a_gap_in_any_case(word):
    values, unusable = parse_numbers(pa.array(["1", word, f" {word.upper()} "]))
    assert (np.isnan(values).tolist(), len(unusable)) == ([False, True, True], 0)


@pytest.mark.parametrize("cell", ["1_000", "0x10", "(5", "--5", "1 2", "10²", "5$$", [1]])
def test_what_only_resembles_a_number_is_none(cell):
    assert read_number(cell) is None
    assert math.isnan(to_number(cell))


@settings(max_examples=400, derandomize=True, deadline=None)
@given(
    st.from_regex(r"[-+ ]?[0-9]{0,4}[.,]?[0-9]{0,3}(e-?[0-9]|inf|nan|%)?", fullmatch=True),
    st.sampled_from(Notation),
)
def test_a_column_of_numbers_is_read_as_each_cell_is(cell, notation):
    number = read_number(cell, notation)
    values, unusable = parse_numbers(pa.array([cell]), notation)
    np.testing.assert_array_equal(values, [math.nan if number is None else number])
    assert len(unusable) == (number is None)
