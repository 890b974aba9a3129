"""The report as its reader uses it: on a desktop and on a phone, by pointer, by touch and by keyboard."""

import json

import numpy as np
import pyarrow as pa
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from isoline.pipeline.report import write_report
from tests.integration.browser import open_report, wait_until_drawn
from tests.integration.report.reader import (
    HISTORY,
    click,
    find,
    focus_is_in_view,
    open_key,
    press,
    shown_key,
    strip,
    texts,
)
from tests.pipeline.report import pages

pytestmark = pytest.mark.integration

START, MINUTE, SIZE = np.datetime64("2026-03-02T00:00", "ms"), np.timedelta64(1, "m"), 12_000
SHORT, PAUSE, WEEK = 9000, 6000, 7 * 1440


def fleet():
    """A key with a five-minute incident, a larger spike and a week's pause, one with many incidents,
    one with a labelled fault that does not show, and one that drifts."""
    rng = np.random.default_rng(0)
    load, pressure = rng.normal(50, 1, (4, SIZE)), rng.normal(5, 0.1, (4, SIZE))
    fault, minutes = np.zeros((4, SIZE), bool), np.tile(np.arange(SIZE), (4, 1))
    load[0, SHORT : SHORT + 5] += 30
    load[0, 3000:3060] += 1000
    fault[0, 3000:3060] = fault[2, 5000:5020] = True
    minutes[0, PAUSE:] += WEEK
    for number, start in enumerate(range(2000, 11_000, 800)):
        pressure[1, start : start + 4] += (-1.6) ** number * 3
    load[3, 7000:] += 1.5
    names = np.repeat([pages.MARKUP_KEY, pages.FOREIGN_KEY, "quiet", "drifting"], SIZE)
    columns = {pages.MARKUP_FEATURE: load, pages.FOREIGN_FEATURE: pressure, "fault": fault}
    columns["time"] = START + MINUTE * minutes
    return pa.table({"pump": names} | {name: column.ravel() for name, column in columns.items()})


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    out = pages.run(fleet(), tmp_path_factory.mktemp("report"), **pages.PUMPS)
    write_report(str(out))
    return out / "report.html"


@pytest.fixture
def browser(window, path):
    window.get_log("performance")
    open_report(window, path)
    yield window
    assert window.get_log("browser") == []


def minutes(times):
    return [(np.datetime64(time.replace(" ", "T")) - START) / MINUTE for time in times]


def view(browser):
    """The minutes at which the chart starts and ends."""
    return minutes(browser.execute_script(f"return {HISTORY}.layout.xaxis.range"))


def short_incident(browser):
    time = str(START + MINUTE * (SHORT + WEEK))[:16].replace("T", " ")
    find(browser, "#incidents .more")[0].click()
    return next(row for row in find(browser, "#incidents tbody tr") if time in row.text)


def test_every_chart_is_drawn_and_nothing_is_fetched(browser, path):
    charts = find(browser, "[data-figure]")
    drawn = {chart.get_attribute("data-figure") for chart in charts if find(chart, ".trace path")}
    assert len(drawn) == len(charts)
    assert drawn >= {"overview", "history", "level-set", "rate", "bandwidth", "roc", "precision"}
    assert find(browser, "[data-figure=level-set] .contour path")
    assert texts(browser, "[data-figure=level-set] .textpoint")[0].startswith("#1")
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {each["request"]["url"] for each in requests if each["documentURL"] == path.as_uri()}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}
    assert path.stat().st_size < 10_000_000


def test_names_are_shown_as_they_are_written(browser):
    assert pages.MARKUP_KEY in texts(browser, "option")
    assert pages.FOREIGN_KEY in texts(browser, ".lanes a")
    assert pages.MARKUP_FEATURE in texts(browser, ".annotation-text")
    assert texts(browser, "[data-figure=level-set] .ytitle") == [f"{pages.FOREIGN_FEATURE} − expected"]
    assert not find(browser, "img")
    assert browser.title.startswith("Isoline report")


def test_a_short_incident_is_shown_marked_and_in_full_detail(browser):
    assert strip(browser, pages.MARKUP_FEATURE)[0][1] > 1000
    click(browser, find(short_incident(browser), "td")[3])
    start, end = view(browser)
    assert start < SHORT + WEEK < end < start + 150
    (low, high), traces = strip(browser, pages.MARKUP_FEATURE)
    assert 10 < low < 50 and 80 < high < 120
    assert sum(start < minute < end for minute in minutes(traces[-1]["x"])) == end - start
    outline = browser.execute_script(f"return {HISTORY}.layout.shapes.find(({{name}}) => name === 'chosen')")
    assert minutes([outline["x0"]]) == [SHORT + WEEK]
    assert "high: median" in texts(browser, "#chosen")[0]
    assert focus_is_in_view(browser)


def test_a_pause_is_grey_and_no_line_crosses_it(browser):
    shapes = browser.execute_script(f"return {HISTORY}.layout.shapes")
    greys = [minutes([each["x0"], each["x1"]]) for each in shapes if each.get("fillcolor") == "#dfe2e7"]
    assert [PAUSE, PAUSE + WEEK] in greys
    x = strip(browser, "Score")[1][0]["x"]
    assert minutes([x[x.index(None) - 1], x[x.index(None) + 1]]) == [PAUSE, PAUSE + WEEK]


def test_a_name_in_the_overview_leads_to_its_missed_fault(browser):
    open_key(browser, "quiet")
    assert "1 labelled fault: 0 found, 1 missed" in texts(browser, "#key-charts > p")[0]
    assert minutes(strip(browser, "Labelled faults")[1][1]["x"][:2]) == [5000, 5020]


def test_buttons_and_the_pointer_zoom(browser):
    whole = view(browser)
    click(browser, find(browser, "[data-action=in]")[0])
    assert np.ptp(view(browser)) == pytest.approx(np.ptp(whole) / 2)
    click(browser, find(browser, "[data-action=out]")[0])
    assert view(browser) == whole
    area = find(browser, "[data-figure=history] .nsewdrag")[1]
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", area)
    ActionChains(browser).drag_and_drop_by_offset(area, area.size["width"] // 3, 0).perform()
    WebDriverWait(browser, 10).until(lambda _: "from=" in browser.current_url)
    wait_until_drawn(browser)
    assert view(browser)[0] == pytest.approx(np.mean(whole), rel=0.02)
    assert strip(browser, pages.MARKUP_FEATURE)[0][1] < 1000
    ActionChains(browser).pause(0.5).double_click(area).perform()
    WebDriverWait(browser, 10).until(lambda _: view(browser) == whole)


def test_the_keyboard_alone_opens_zooms_and_returns(browser):
    whole, first = view(browser), find(browser, "#incidents a")[0]
    for _ in range(10):
        press(browser, Keys.TAB)
        assert focus_is_in_view(browser)
        if browser.switch_to.active_element == first:
            break
    press(browser, Keys.ENTER)
    close = view(browser)
    assert close[0] < 3000 < close[1] < 3300 and focus_is_in_view(browser)
    press(browser, "-", Keys.ARROW_RIGHT)
    assert view(browser) == pytest.approx([np.mean(close), np.mean(close) + 2 * np.ptp(close)])
    press(browser, "0")
    assert view(browser) == whole
    press(browser, "n", "n")
    assert view(browser)[0] > close[1] and not texts(browser, "#chosen")[0].startswith("#1 ")
    press(browser, Keys.ESCAPE)
    assert browser.switch_to.active_element == first and focus_is_in_view(browser)


def test_the_table_says_how_many_incidents_it_hides(browser):
    rows, [more] = find(browser, "#incidents tbody tr"), find(browser, "#incidents .more")
    assert more.text == f"Show {sum(not row.is_displayed() for row in rows)} more"
    more.send_keys(Keys.ENTER)
    assert all(row.is_displayed() for row in rows) and focus_is_in_view(browser)


def test_enter_opens_the_key_that_was_found(browser):
    find(browser, "#keys input")[0].send_keys("DRIFT")
    assert len(find(browser, "#keys tbody tr:not([hidden])")) == 1
    press(browser, Keys.ENTER)
    assert shown_key(browser) == "drifting" and focus_is_in_view(browser)


def test_a_view_survives_a_reload_and_back_leads_to_the_last(browser):
    open_key(browser, pages.FOREIGN_KEY)
    press(browser, "n", "n", "-")
    before = view(browser), texts(browser, "#chosen")
    browser.refresh()
    wait_until_drawn(browser)
    assert (shown_key(browser), view(browser), texts(browser, "#chosen")) == (pages.FOREIGN_KEY, *before)
    browser.back()
    WebDriverWait(browser, 10).until(lambda _: view(browser)[1] < before[0][0])


def test_a_swipe_over_a_chart_scrolls_the_page(browser):
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": True})
    browser.execute_script(f"{HISTORY}.scrollIntoView()")
    whole, top = view(browser), browser.execute_script("return scrollY")
    points = [[{"x": 200 + 3 * step, "y": 200 - 15 * step}] for step in range(10)]
    for kind, touches in zip(["Start", *["Move"] * 9, "End"], [*points, []], strict=True):
        browser.execute_cdp_cmd("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": touches})
    browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": False})
    WebDriverWait(browser, 10).until(lambda _: browser.execute_script("return scrollY") > top + 50)
    assert view(browser) == whole


def test_no_text_is_cut_off_or_broken_even_in_a_wide_font(browser):
    open_key(browser, "drifting")
    assert find(browser, "#drift li")
    script = """document.body.style.fontFamily = 'DejaVu Sans, Verdana, monospace';
        const all = (selector) => [...document.querySelectorAll(selector)];
        const right = (each) => each.getBoundingClientRect().right;
        const cut = all('td, .tile dd, #drift li, button, .annotation-text').filter((each) =>
            right(each) > right(each.closest('section, dl')) ||
            (each.clientWidth && each instanceof HTMLElement && each.scrollWidth > each.clientWidth + 1));
        const broken = all('.share').filter((each) => each.offsetHeight > 24);
        return [[...cut, ...broken].map((each) => each.textContent),
            document.documentElement.scrollWidth <= innerWidth]"""
    assert browser.execute_script(script) == [[], True]
