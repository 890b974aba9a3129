"""What the reader of a report does and sees in a browser."""

from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By

from tests.integration.browser import wait_until_drawn

HISTORY = "document.querySelector('[data-figure=history]')"


def find(browser, selector):
    return browser.find_elements(By.CSS_SELECTOR, selector)


def texts(browser, selector):
    return [" ".join(each.get_attribute("textContent").split()) for each in find(browser, selector)]


def click(browser, element):
    element.click()
    wait_until_drawn(browser)


def press(browser, *keys):
    for key in keys:
        ActionChains(browser).send_keys(key).perform()
        wait_until_drawn(browser)


def open_key(browser, name):
    [link] = [each for each in find(browser, ".lanes a") if each.text == name]
    click(browser, link)


def shown_key(browser):
    return browser.execute_script("return document.querySelector('select').selectedOptions[0].text")


def strip(browser, caption):
    """The range and the traces of the strip with this caption."""
    number = texts(browser, "[data-figure=history] .annotation-text").index(caption) + 1
    script = f"""const chart = {HISTORY}, axis = arguments[0];
        return [chart.layout['yaxis' + axis].range, chart.data.filter((each) => each.yaxis === 'y' + axis)]"""
    return browser.execute_script(script, str(number) if number > 1 else "")


def focus_is_in_view(browser):
    return browser.execute_script("""const box = document.activeElement.getClientRects()[0];
        const top = document.elementFromPoint(box.right - 4, box.top + 4);
        return box.top >= 0 && box.top < innerHeight - 10 && document.activeElement.contains(top)""")
