"""A file as people save it gives the clean file's events, or a message that names the cause."""

import bz2
import gzip
import lzma
import unicodedata
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
import zstandard

from isoline.pipeline.errors import JobError
from isoline.pipeline.read import chunk
from isoline.pipeline.read.layout import Layout
from tests.pipeline.helpers import csv_text, job_for, make_events, read, write

EVENTS = make_events()
CLEAN = csv_text(EVENTS)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
BODY = "".join(LINES)


def timed(pattern):
    return csv_text(EVENTS, ";", time=lambda moment: moment.strftime(pattern))


def zoned(zone, pattern="%Y-%m-%d %H:%M:%S %Z"):
    return csv_text(EVENTS, time=lambda moment: moment.astimezone(ZoneInfo(zone)).strftime(pattern))


def grouped(delimiter, thousands, decimal):
    marks = str.maketrans({",": thousands, ".": decimal})
    return csv_text(EVENTS, delimiter, number=lambda value: f'"{value:,}"'.translate(marks))


FORMS = {
    "clean": CLEAN,
    "semicolons": csv_text(EVENTS, ";"),
    "tabs": csv_text(EVENTS, "\t"),
    "bars": csv_text(EVENTS, "|"),
    "decimal commas": csv_text(EVENTS, ";", number=lambda value: str(value).replace(".", ",")),
    "quoted decimal commas": grouped(",", "", ","),
    "thousands commas": grouped(",", ",", "."),
    "thousands points": grouped(";", ".", ","),
    "thousands spaces": grouped(";", "\u00a0", ","),
    "exponents": csv_text(EVENTS, number=lambda value: f"{value:.6E}"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 9),
    "no last line end": CLEAN.rstrip(),
    "title": "Pump data, March\n\n" + CLEAN,
    "title padded by a spreadsheet": "Pump data,,,\n,,,\n" + CLEAN,
    "title above semicolons": "Pumps, valves, and more\n" + csv_text(EVENTS, ";"),
    "export details": "Exported,2024-04-01\nBy,ops\n\n" + CLEAN,
    "comment": "# made by logger 2\n" + CLEAN,
    "comments as wide as the table": "# a,b,c,d\n# e,f,g,h\n" + CLEAN,
    "header in a comment": "# made by NumPy\n# " + CLEAN,
    "titles of groups of columns": "When,Where,Readings,\n" + CLEAN,
    "Excel's sep line": "sep=;\n" + csv_text(EVENTS, ";"),
    "empty rows": "\n" + HEADER + "\n" + "".join(LINES[:9]) + "\n  \n,,,\n" + "".join(LINES[9:]) + ",,,\n\n",
    "header case and spaces": " TIME, Machine ,temp,flow rate\n" + BODY,
    "spaces after delimiters": CLEAN.replace(",", ", "),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "quoted line breaks": HEADER.replace("\n", ",note\n") + BODY.replace("\n", ',"a, ""b""\nc"\n'),
    "stray quotes": HEADER.replace("\n", ",note\n") + BODY.replace("\n", ',5" pipe\n'),
    "columns in reverse": csv_text([dict(reversed(event.items())) for event in EVENTS]),
    "ISO without a zone": timed("%Y-%m-%d %H:%M:%S"),
    "ISO with Z and a fraction": timed("%Y-%m-%dT%H:%M:%S.%f000Z"),
    "ISO with an offset": csv_text(
        EVENTS, time=lambda t: t.astimezone(timezone(timedelta(hours=-5))).isoformat()
    ),
    "ISO with and without a zone": CLEAN.replace("+00:00", "", 9),
    "ISO basic": timed("%Y%m%dT%H%M%SZ"),
    "UTC in words": timed("%Y-%m-%d %H:%M:%S UTC"),
    "digits only": timed("%Y%m%d%H%M%S"),
    "epoch seconds": csv_text(EVENTS, time=lambda moment: int(moment.timestamp())),
    "epoch seconds with a fraction": csv_text(EVENTS, time=datetime.timestamp),
    "epoch milliseconds": csv_text(EVENTS, time=lambda moment: int(moment.timestamp()) * 1000),
    "day first": timed("%d/%m/%Y %H:%M:%S"),
    "day first with dots and short years": timed("%d.%m.%y %H:%M:%S"),
    "month first": timed("%m/%d/%Y %H:%M:%S"),
    "month first with AM and PM": timed("%m/%d/%Y %I:%M:%S %p"),
    "year first with slashes": timed("%Y/%m/%d %H:%M:%S"),
    "month names": timed("%d %b %Y %H:%M:%S"),
    "access log times": timed("%d/%b/%Y:%H:%M:%S %z"),
    "HTTP times": timed("%a, %d %b %Y %H:%M:%S GMT"),
    "ctime": timed("%a %b %d %H:%M:%S %Y"),
    "Kibana times": timed("%b %d, %Y @ %H:%M:%S.000"),
    "Go times": zoned("Asia/Kolkata", "%Y-%m-%d %H:%M:%S %z %Z"),
    "Pacific times": zoned("America/Los_Angeles"),
    "a delimiter after each row but the header": HEADER + BODY.replace("\n", ",\n"),
    "a delimiter after the header alone": HEADER.replace("\n", ",\n") + BODY,
}


@pytest.mark.parametrize("form", FORMS)
def test_a_csv_form_gives_the_clean_events(tmp_path, form):
    assert read(write(tmp_path / "data.csv", FORMS[form])) == (EVENTS, [])


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("a.csv.gz", gzip.compress),
        ("a.csv.bz2", bz2.compress),
        ("a.csv.xz", lzma.compress),
        ("a.csv.zst", zstandard.compress),
        ("DATA.CSV", bytes),
        ("my data [2]/données.txt", bytes),
    ],
)
def test_names_and_compression(tmp_path, name, pack):
    assert read(write(tmp_path / name, pack(CLEAN.encode()))) == (EVENTS, [])


@pytest.mark.parametrize(
    ("content", "message", "setting"),
    [
        (CLEAN.encode("utf-16"), "source.encoding", {"encoding": "utf-16"}),
        (("Größe\n" + CLEAN).encode("cp1252"), "source.encoding", {"encoding": "cp1252"}),
        (csv_text(EVENTS, "~"), "source.delimiter", {"delimiter": "~"}),
        ("a,b,c,d\n" + CLEAN, "source.skip_rows", {"skip_rows": 1}),
        ("TOA5,a,b,c,d,e\n" + CLEAN, "source.skip_rows", {"skip_rows": 1}),
        (timed("%H:%M:%S on %j of %Y"), "source.time_format", {"time_format": "%H:%M:%S on %j of %Y"}),
        (
            csv_text(EVENTS, time=lambda moment: moment.timestamp() / 86400 + 25569),
            "source.time_format to spreadsheet",
            {"time_format": "spreadsheet"},
        ),
    ],
    ids=["UTF-16", "cp1252", "odd delimiter", "two headers", "wide title", "odd times", "spreadsheet days"],
)
def test_the_setting_that_a_message_names_resolves_it(tmp_path, content, message, setting):
    path = write(tmp_path / "data.csv", content)
    with pytest.raises(JobError, match=message):
        read(path)
    assert read(path, setting) == (EVENTS, [])


@pytest.mark.parametrize(("order", "pattern"), [("day-first", "%d/%m/%Y"), ("month-first", "%m/%d/%Y")])
def test_dates_that_fit_both_orders_are_not_guessed(tmp_path, order, pattern):
    early = EVENTS[:20]
    path = write(tmp_path / "a.csv", csv_text(early, time=lambda time: time.strftime(pattern + " %H:%M:%S")))
    with pytest.raises(JobError, match=r"ambiguous: set source\.time_format to day-first or month-first"):
        read(path)
    assert read(path, {"time_format": order})[0] == early


def test_a_long_file_with_a_line_break_in_every_row(tmp_path):
    text = HEADER.replace("\n", ",note\n") + BODY.replace("\n", ',"two\nlines, here"\n') * 3
    assert read(write(tmp_path / "a.csv", text)) == (EVENTS * 3, [])


def test_a_date_far_down_the_file_tells_the_order(tmp_path):
    text = "time,machine,x\n" + "03/01/2024,a,1\n" * 30_000 + "03/13/2024,a,1\n"
    events, rejected = read(write(tmp_path / "a.csv", text))
    assert (events[0]["time"], rejected) == (datetime(2024, 3, 1, tzinfo=UTC), [])


def test_a_point_before_three_digits_is_a_decimal_point_unless_among_hundreds(tmp_path):
    assert read(write(tmp_path / "a.csv", "x\n45.868\n47.606\n"), key=None, time=None)[0][0] == {"x": 45.868}
    with pytest.raises(JobError, match=r"'1\.234'.*source\.decimal"):
        read(write(tmp_path / "a.csv", "x\n950\n1.234\n"), key=None, time=None)


@pytest.mark.parametrize("cell", ["(1.5)", "1.5-", "\u22121.5", "-\uff11.\uff15"])
def test_rare_spellings_of_a_negative_number(tmp_path, cell):
    assert read(write(tmp_path / "a.csv", f"x\n2\n{cell}\n"), key=None, time=None)[0][1] == {"x": -1.5}


def test_a_comma_before_three_digits_is_not_guessed(tmp_path):
    path = write(tmp_path / "a.csv", "machine;x\na;1,234\na;12\n")
    with pytest.raises(JobError, match=r"'1,234'.*source\.decimal"):
        read(path, time=None)
    assert read(path, {"decimal": ","}, time=None)[0][0]["x"] == 1.234
    assert read(path, {"decimal": "."}, time=None)[0][0]["x"] == 1234


@pytest.mark.parametrize(
    ("other", "x", "value"), [("0,5", "1.234", 1234), ("0,5", "1,234", 1.234), ("0.5", "1,234", 1234)]
)
def test_other_columns_tell_the_decimal_mark(tmp_path, other, x, value):
    path = write(tmp_path / "a.csv", f"machine;other;x\na;{other};{x}\na;{other};12\n")
    assert read(path, time=None)[0][0] == {"machine": "a", "other": 0.5, "x": value}


def test_decimal_commas_in_two_columns_are_not_taken_for_delimiters(tmp_path):
    text = "time;value\n" + "".join(f"2024-03-01 10:{minute:02};1,{minute}5\n" for minute in range(9))
    assert read(write(tmp_path / "a.csv", text), key=None)[0][2]["value"] == 1.25


@pytest.mark.parametrize("text", ["2024-07-01 12:00", "01.07.2024 12:00", "1 Jul 2024 12:00"])
def test_a_time_without_a_zone_is_in_the_job_s_zone(tmp_path, text):
    path = write(tmp_path / "a.csv", f"time,x\n{text},1\n2024-07-01T12:00Z,1\n")
    events, _ = read(path, {"time_format": "day-first"}, key=None, detector={"timezone": "Europe/Paris"})
    assert [event["time"] for event in events] == [
        datetime(2024, 7, 1, 12, tzinfo=zone) for zone in (ZoneInfo("Europe/Paris"), UTC)
    ]


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", "#N/A", "null", "NULL", "None", "-", "?"])
def test_spellings_of_a_gap_are_missing_values(tmp_path, gap):
    events = [EVENTS[0] | {"temp": gap}, *EVENTS[1:]]
    assert read(write(tmp_path / "a.csv", events)) == ([EVENTS[0] | {"temp": None}, *EVENTS[1:]], [])


def test_keys_stay_text_and_equal_looking_keys_are_equal(tmp_path):
    keys = ["007", "7", "7.0", "NA", "null", " 7 ", "Zürich", unicodedata.normalize("NFD", "Zürich")]
    events, _ = read(write(tmp_path / "a.csv", [{"machine": key, "x": 1} for key in keys]), time=None)
    assert [event["machine"] for event in events] == [*keys[:5], "7", "Zürich", "Zürich"]


def test_features_match_the_job_whatever_their_case_and_spaces(tmp_path):
    path = write(tmp_path / "a.csv", "time,machine,TEMP , Flow_Rate\n" + BODY)
    assert read(path, features=["temp", "flow rate"]) == (EVENTS, [])


def test_columns_that_differ_only_in_case_stay_apart(tmp_path):
    path = write(tmp_path / "a.csv", "T,t\n1,2\n3,\n")
    assert read(path, key=None, time=None)[0] == [{"T": 1, "t": 2}, {"T": 3, "t": None}]
    assert read(path, key=None, time=None, features=["t"])[0] == [{"t": 2}, {"t": None}]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_integers_may_turn_into_fractions_far_down(tmp_path, name):
    events, rejected = read(write(tmp_path / name, [{"x": 1}] * 200_000 + [{"x": 1.5}]), key=None, time=None)
    assert (events[-1], len(events), rejected) == ({"x": 1.5}, 200_001, [])


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_column_that_starts_empty_becomes_a_feature_only_if_numbers_come(tmp_path, name):
    nothing = "" if name == "a.csv" else None
    rows = [{"x": 1, "late": nothing, "remark": nothing}] * 100_000 + [{"x": 1, "late": 2.5, "remark": "hot"}]
    events, rejected = read(write(tmp_path / name, rows), key=None, time=None)
    assert (events[-1], rejected) == ({"x": 1, "late": 2.5}, [])


def test_files_of_one_glob_may_differ_in_order_case_dialect_and_format(tmp_path):
    write(tmp_path / "1.csv", EVENTS[:15])
    write(
        tmp_path / "2.csv",
        csv_text([dict(reversed(event.items())) for event in EVENTS[15:30]], ";").replace("temp", "Temp"),
    )
    write(tmp_path / "3.csv", "")
    write(tmp_path / "4.jsonl", EVENTS[30:45])
    write(tmp_path / "5.parquet", EVENTS[45:])
    assert read(str(tmp_path / "*")) == (EVENTS, [])
    write(tmp_path / "_SUCCESS", "")
    assert read([str(tmp_path), str(tmp_path / "1.csv")]) == (EVENTS, [])


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("1.5,2\n2.5,3\n3.5,4\n", {"column1": 1.5, "column2": 2}),
        ("0,1\n2.5,3\n3.5,4\n", {"0": 2.5, "1": 3}),
        (",value\n0,2.5\n1,3.5\n", {"column1": 0, "value": 2.5}),
        ("value\n2.5\n3.5\n", {"value": 2.5}),
        ("day,400.5,401.5\n2024-01-01,2,3\n2024-01-02,4,5\n", {"400.5": 2, "401.5": 3}),
    ],
    ids=["no header", "numbered header", "unnamed index", "one column", "wavelengths"],
)
def test_the_first_row_of_data_is_found(tmp_path, text, first):
    assert read(write(tmp_path / "a.csv", text), key=None, time=None)[0][0] == first


def test_one_column_of_decimal_commas_is_one_column(tmp_path):
    path = write(tmp_path / "a.csv", "temp\n60,35\n59,1\n61\n-0,5\n")
    assert read(path, key=None, time=None) == ([{"temp": x} for x in (60.35, 59.1, 61, -0.5)], [])
    assert read(path, {"delimiter": ","}, key=None, time=None)[0][0] == {"column1": 60, "column2": 35}


@pytest.mark.parametrize(
    ("cell", "value"),
    [("$1,234.50", 1234.5), ("-$5", -5), ("($5.25)", -5.25), ("12,5\u00a0€", 12.5), ("48.3%", 48.3)],
)
def test_currency_and_percent_signs_are_dropped(tmp_path, cell, value):
    path = write(tmp_path / "a.csv", "machine;x\n" + f"a;{cell}\n" * 3)
    assert read(path, time=None) == ([{"machine": "a", "x": value}] * 3, [])


def test_money_with_a_doubtful_mark_is_not_guessed(tmp_path):
    with pytest.raises(JobError, match=r"source\.decimal"):
        read(write(tmp_path / "a.csv", "x\n950 €\n1.234 €\n"), key=None, time=None)


@pytest.mark.parametrize("zone", ["Europe/London", "Europe/Paris", "Europe/Athens", "America/New_York"])
def test_a_zone_s_letters_are_read_in_winter_and_summer(tmp_path, zone):
    times = [datetime(2024, month, 1, tzinfo=ZoneInfo(zone)) for month in (1, 7)]
    text = "time,x\n" + "".join(f"{time:%Y-%m-%d %H:%M:%S %Z},1\n" for time in times)
    assert [event["time"] for event in read(write(tmp_path / "a.csv", text), key=None)[0]] == times


def test_a_zone_that_its_letters_do_not_settle_is_not_guessed(tmp_path):
    text = "time,x\n" + "2024-06-01 10:00:00 UTC,1\n" * 3 + "2024-06-01 10:00:00 IST,1\n"
    assert [each["row"] for each in read(write(tmp_path / "a.csv", text), key=None)[1]] == [5]


def test_a_time_of_day_alone_is_refused_with_the_way_out(tmp_path):
    with pytest.raises(JobError, match="has no date: name the column of dates"):
        read(write(tmp_path / "a.csv", timed("%H:%M:%S")))


def test_a_file_with_only_a_header_may_have_other_columns(tmp_path):
    write(tmp_path / "1.csv", "time,machine,other\n")
    write(tmp_path / "2.csv", EVENTS)
    assert read(str(tmp_path)) == (EVENTS, [])


def test_a_folder_of_folders_gets_a_glob_to_try(tmp_path):
    write(tmp_path / "day=1" / "a.parquet", EVENTS)
    with pytest.raises(JobError, match=r"use a glob such as .*/\*/\*\.parquet"):
        read(str(tmp_path))


@pytest.mark.parametrize("block_bytes", [50, 1 << 20])
def test_joined_files_are_read_each_under_its_own_header(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(chunk, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(chunk, "_FIRST_BLOCK_BYTES", 1000)
    reverse = [dict(reversed(event.items())) for event in EVENTS]
    wider = [{"rpm": 5.0} | event for event in EVENTS]
    path = write(tmp_path / "a.csv", CLEAN + CLEAN + csv_text(reverse) + "\n" + csv_text(wider) + CLEAN)
    assert read(path) == (EVENTS * 3 + wider + EVENTS, [])
    rows = [event["_row"] for event in read(path, places=True)[0]]
    assert rows[::60] == [2, 63, 124, 186, 247]


def test_annotations_above_each_table_are_no_rows(tmp_path):
    def table(names, rows):
        notes = [f"#{note}" + ",x" * names.count(",") for note in ("group", "datatype", "default")]
        return "\r\n".join([*notes, names, *rows, "", ""])

    text = table(",result,_time,_value,_field", [f",,2024-03-01T00:0{i}:00Z,{i}.5,temp" for i in range(3)])
    text += table(",result,_time,_value,_field,site", [",,2024-03-01T00:00:00Z,7,load,north"])
    events, rejected = read(write(tmp_path / "a.csv", text), key="_field", time="_time")
    assert [(event["_field"], event["_value"]) for event in events] == [
        *(("temp", value) for value in (0.5, 1.5, 2.5)),
        ("load", 7),
    ]
    assert rejected == []


def test_rows_that_resemble_comments_or_headers_are_kept(tmp_path):
    text = "# made by logger\nmachine,x,note\n#7,1,a\n# 8,2,b\n# restarted\nnote,3,machine\n#9,warm,c\n"
    events, rejected = read(write(tmp_path / "a.csv", text + "a,4,d\n" * 9), time=None)
    assert [event["machine"] for event in events[:4]] == ["#7", "# 8", "note", "a"]
    assert [record["row"] for record in rejected] == [7]


def test_a_pattern_that_is_none_is_refused_before_any_row_is_read():
    with pytest.raises(JobError, match=r"source\.time_format: .*%Q"):
        Layout.of(job_for("-", {"time_format": "%Q"}))
