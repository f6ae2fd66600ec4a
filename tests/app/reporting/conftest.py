import shutil
from contextlib import contextmanager

import pytest

FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
    # The browser still calls its maker now and then. With no proxy and no name resolved, nothing is sent.
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@pytest.fixture(scope="module")
def browse():
    """Open a report with no network. Leaving checks that it logged nothing and asked for nothing."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")

    @contextmanager
    def opened(out, width=1280):
        noise, address = [], (out / "report.html").as_uri()
        with browser.new_context(offline=True, viewport={"width": width, "height": 900}) as context:
            page = context.new_page()
            for event in ("console", "pageerror", "dialog"):
                page.on(event, noise.append)
            page.on("request", lambda r: r.url.startswith(("data:", address)) or noise.append(r.url))
            page.goto(address)
            yield page
        assert noise == []

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium, args=FLAGS)
        yield opened
        browser.close()
