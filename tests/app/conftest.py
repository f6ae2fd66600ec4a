import shutil
from contextlib import contextmanager

import pytest

from tests.support.pages import FLAGS, ready


def is_own(request, address):
    is_link = request.is_navigation_request() and request.url.startswith("file:")
    return is_link or request.url.startswith(("data:", address))


@pytest.fixture(scope="module")
def browse():
    """Open a page with no network. Leaving checks that it logged nothing and asked for nothing."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    @contextmanager
    def opened(out, width=1280, name="report.html"):
        noise, address = [], (out / name).as_uri()
        screen = {"viewport": {"width": width, "height": 800}, "has_touch": width < 600}
        with browser.new_context(offline=True, **screen) as context:
            page = context.new_page()
            for event in ("console", "pageerror", "dialog"):
                page.on(event, noise.append)
            page.on("request", lambda r: is_own(r, address) or noise.append(r.url))
            page.goto(address)
            ready(page)
            yield page
        assert noise == []

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        yield opened
        browser.close()
