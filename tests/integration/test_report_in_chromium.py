import json

import pytest
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from benchmarks.report_data import pumps
from isoline.pipeline.report import write_report
from tests.integration.browser import chromium, open_report
from tests.pipeline.report import pages

pytestmark = pytest.mark.integration

HISTORY = "document.querySelector('[data-figure=history]')"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    out = pages.run(pages.with_odd_names(pumps(4, 2000)), tmp_path_factory.mktemp("report"), **pages.PUMPS)
    write_report(str(out))
    return out / "report.html"


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        # Far from UTC, to show that charts do not move with the reader's clock.
        browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
        yield browser


@pytest.fixture
def browser(window, path):
    window.get_log("performance")
    open_report(window, path)
    yield window
    assert window.get_log("browser") == []


def texts(browser, selector):
    return [each.get_attribute("textContent") for each in browser.find_elements(By.CSS_SELECTOR, selector)]


def wait_for(browser, condition):
    WebDriverWait(browser, 30).until(lambda _: browser.execute_script(f"return {condition}"))


def test_every_chart_is_drawn_and_nothing_is_fetched(browser, path):
    charts = browser.find_elements(By.CSS_SELECTOR, "[data-figure]")
    drawn = [
        c.get_attribute("data-figure") for c in charts if c.find_elements(By.CSS_SELECTOR, ".trace path")
    ]
    assert drawn == ["overview", "history", "level-set", "rate", "bandwidth", "roc", "precision"]
    assert browser.find_elements(By.CSS_SELECTOR, "[data-figure=level-set] .contour path")
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    requests = [event["params"] for event in events if event["method"] == "Network.requestWillBeSent"]
    urls = {each["request"]["url"] for each in requests if each["documentURL"] == path.as_uri()}
    assert {url for url in urls if not url.startswith("data:")} == {path.as_uri()}


def test_names_are_shown_as_they_are_written(browser):
    assert pages.MARKUP_KEY in texts(browser, "option")
    assert pages.FOREIGN_KEY in texts(browser, "[data-figure=overview] .ytick")
    assert texts(browser, ".annotation-text")[1].startswith(pages.MARKUP_FEATURE)
    assert texts(browser, "[data-figure=level-set] .ytitle") == [pages.FOREIGN_FEATURE]
    assert not browser.find_elements(By.TAG_NAME, "img")
    assert browser.title.startswith("Isoline report")


def test_an_incident_leads_to_its_key_and_moment_and_a_double_click_leads_back(browser):
    browser.find_elements(By.CSS_SELECTOR, "#incidents tbody tr")[1].click()
    wait_for(browser, f"{HISTORY}.layout?.xaxis.range[0] > '2026-03-02T05'")
    assert Select(browser.find_element(By.TAG_NAME, "select")).first_selected_option.text == pages.FOREIGN_KEY
    start, end = browser.execute_script(f"return {HISTORY}.layout.xaxis.range")
    assert start < "2026-03-02T10:40" < end < "2026-03-02T16"
    strip = browser.find_element(By.CSS_SELECTOR, "[data-figure=history] .nsewdrag")
    ActionChains(browser).double_click(strip).perform()
    wait_for(browser, f"{HISTORY}.layout.xaxis.range[0].slice(11, 16) < '00:01'")


def test_a_key_can_be_found_and_opened(browser):
    browser.find_element(By.CSS_SELECTOR, "#keys input").send_keys("PUMP-1")
    [row] = browser.find_elements(By.CSS_SELECTOR, "#keys tbody tr:not([hidden])")
    row.click()
    wait_for(browser, f"{HISTORY}.querySelector('.annotation-text')?.textContent")
    assert texts(browser, ".annotation-text")[1].startswith("current")


def test_it_fits_a_phone(browser, path):
    size = {"width": 390, "height": 800, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
    open_report(browser, path)
    width = browser.execute_script("return document.documentElement.scrollWidth")
    browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    assert width <= 390
