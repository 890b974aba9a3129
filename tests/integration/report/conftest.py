import pytest

from tests.integration.browser import chromium


@pytest.fixture(scope="module", params=[1280, 390])
def window(request, tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as browser:
        size = {"width": request.param, "height": 800, "deviceScaleFactor": 1, "mobile": False}
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        # Far from UTC, to show that charts do not move with the reader's clock.
        browser.execute_cdp_cmd("Emulation.setTimezoneOverride", {"timezoneId": "Asia/Tokyo"})
        yield browser
