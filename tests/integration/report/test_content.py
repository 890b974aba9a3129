"""What the report's charts and sentences tell, as drawn at a desktop's and a phone's width."""

import json
import re
from functools import cache

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv
from selenium.webdriver import Keys
from typer.testing import CliRunner

from isoline.pipeline.cli.main import app
from tests.integration.browser import open_report
from tests.integration.report.reader import (
    HISTORY,
    click,
    find,
    focus_is_in_view,
    press,
    shown_key,
    strip,
    texts,
)

pytestmark = pytest.mark.integration

START, SIZE = np.datetime64("2026-03-02T00:00", "s"), 6000


def service():
    """One feature. A key with a long fault and one far higher value in it, a key that steps to a new level,
    one that drifts a little, and one that stops for five hours."""
    load = np.random.default_rng(0).normal(50, 1, (4, SIZE))
    load[0, 4000:4060] += 30
    load[0, 4002] = 500
    load[1, 3000:] += 15
    load[2, 4000:] += 1
    names = np.repeat(["fault", "step", "drift", "stop"], SIZE)
    minutes = np.tile(np.arange(SIZE), 4)
    table = pa.table({"host": names, "time": START + 60 * minutes, "load": load.ravel().round(3)})
    table = table.append_column("known", [(names == "fault") & (minutes >= 4000) & (minutes < 4060)])
    return table.filter((names != "stop") | (minutes < 5000) | (minutes >= 5300)).sort_by("time")


def reported(folder, command, *flags, **settings):
    csv.write_csv(service(), folder / "events.csv")
    job = {"source": {"path": str(folder / "events.csv")}, "output": {"path": str(folder / "out")}}
    job |= {"key": "host", "time": "time", "label": "known"} | settings
    (folder / "job.yaml").write_text(json.dumps(job))
    out = folder / "out" / ("backtest" if command == "backtest" else "")
    for arguments in [command, str(folder / "job.yaml"), *flags], ["report", str(out)]:
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    return out / "report.html"


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    commands = {"run": [], "watch": ["--until-end"], "backtest": []}
    return cache(lambda command: reported(tmp_path_factory.mktemp(command), command, *commands[command]))


@pytest.fixture
def show(window, paths):
    def show(command="run", key=None):
        open_report(window, paths(command), f"#key={key}" if key else "")
        return window

    yield show
    assert window.get_log("browser") == []
    assert window.execute_script("return document.documentElement.scrollWidth <= innerWidth")


def hovered(browser):
    """For each step that has a band: its minute, its highest value, and the band's ends."""
    points = strip(browser, "load")[1][-1]
    return np.array(
        [
            [(np.datetime64(time) - START) // np.timedelta64(1, "m"), value, *map(float, band.groups())]
            for time, value, text in zip(points["x"], points["y"], points["hovertext"], strict=True)
            if (band := re.search(r"normal: (\S+) to (\S+)", text))
        ]
    ).T


@pytest.mark.parametrize("command", ["run", "watch"])
def test_an_incident_is_seen_to_leave_the_normal_band(show, command):
    browser = show(command, "fault")
    assert "normal band" in texts(browser, "#key .legend")[0]
    assert strip(browser, "load")[1][0]["fill"] == "toself"
    minute, value, low, high = hovered(browser)
    assert (value > high)[(minute >= 4000) & (minute < 4060)].tolist() == [True] * 60
    assert ((low < value) & (value < high))[minute < 4000].mean() > 0.95
    assert np.median(low) > 43 and np.median(high) < 57


def test_an_incident_gives_its_median_beside_its_peak_and_how_it_ended(show):
    browser = show(key="fault")
    press(browser, "n")
    assert re.search(r"recovered\. load high: median (79|80)\S*, at worst 500", texts(browser, "#chosen")[0])
    browser = show(key="step")
    press(browser, "n")
    assert "did not recover: it became the new normal" in texts(browser, "#chosen")[0]
    assert strip(browser, "Score")[1][-1]["marker"]["symbol"] == "triangle-up"


def test_drift_is_told_in_a_sentence_and_drawn_against_its_level(show):
    browser = show(key="drift")
    sentence = texts(browser, "#drift li")[0]
    before, after = re.search(
        r"2026-03-0[45].* load: the median went from (\S+) to ([\d.]*\d)", sentence
    ).groups()
    assert float(after) - float(before) == pytest.approx(1, abs=0.4)
    _, (curve, verdicts) = strip(browser, "Drift strength (1 or more is drift)")
    assert [x for x, y in zip(curve["x"], curve["y"], strict=True) if y >= 1] == verdicts["x"] != []
    shapes = browser.execute_script(f"return {HISTORY}.layout.shapes")
    assert [shape["y0"] for shape in shapes if shape["yref"] == curve["yaxis"]] == [1]


def test_with_one_feature_the_incident_is_marked_by_its_number(show):
    browser = show(key="fault")
    press(browser, "n")
    number = texts(browser, "#chosen b")[0]
    assert texts(browser, "[data-figure=level-set] .textpoint")[0].split()[0] == number


def test_a_silence_leads_to_its_grey_stretch(show):
    browser = show()
    [link] = find(browser, "#silences a")
    click(browser, link)
    assert shown_key(browser) == "stop" and focus_is_in_view(browser)
    assert "lasted 5 h 1 min and then recovered" in texts(browser, "#chosen")[0]
    press(browser, Keys.ESCAPE)
    assert browser.switch_to.active_element == link


def test_a_backtest_draws_what_each_rate_finds_against_its_false_pages(show, paths):
    browser = show("backtest")
    backtest = json.loads(paths("backtest").with_name("summary.json").read_text())["backtest"]
    rates = sorted(backtest["rates"], key=lambda rate: rate["alarm_rate"])
    drawn = [float(text.replace(",", "")) for text in texts(browser, "[data-figure=backtest] .bartext")]
    expected = [rate[name] for name in ("false_pages_a_week", "found") for rate in rates]
    assert drawn == pytest.approx(expected, rel=0.01)
    colors = [
        bar.value_of_css_property("fill") for bar in find(browser, "[data-figure=backtest] .point path")
    ]
    is_green = [color == "rgb(26, 127, 75)" for color in colors]
    assert is_green == [rate["alarm_rate"] == backtest["recommended"] for rate in rates] * 2
    assert len(find(browser, "#backtest tbody tr")) == len(rates)
    assert len(find(browser, "#backtest .recommended")) == 1
