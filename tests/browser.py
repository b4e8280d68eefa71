"""Real Chromium, for any test file that says `pytest_plugins = ["tests.browser"]`.

PYTEST_DONT_REWRITE, since a test file may import from here before it names the plugin.
"""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

# Half of Chromium's time would go to its address bar and to spare processes. This list replaces
# Playwright's, so the last line repeats those of its features that can affect our pages.
UNUSED = """
    InitialWebUI PreloadTopChromeWebUI WebUIOmniboxAimPopup WebUIOmniboxFullPopup WebUIOmniboxPopup
    WebUIReloadButton RenderDocument SpareRendererForSitePerProcess MediaRouter OptimizationHints
    AvoidUnnecessaryBeforeUnloadCheckSync DestroyProfileOnBrowserClose HttpsUpgrades PaintHolding Translate
"""
LEAN = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-site-isolation-trials",
    f"--disable-features={','.join(UNUSED.split())}",
]


@pytest.fixture(scope="module")
def browser():
    """One for each module, since Playwright holds the thread's event loop while it is open."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")  # Or Playwright's own.
    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=LEAN)
        yield chromium
        chromium.close()


@pytest.fixture
def page(browser):
    with new_page(browser) as opened:
        yield opened


@contextmanager
def new_page(browser, **options):
    """A tab with cookies of its own. It fails on a script's error or a breach of a policy."""
    faults = []

    def note_breach(message):
        if "Content Security Policy" in message.text:
            faults.append(message.text)

    # A spinner that turns has Chromium draw sixty pictures a second.
    with browser.new_context(reduced_motion="reduce", **options) as context:
        tab = context.new_page()
        tab.on("pageerror", faults.append)
        tab.on("console", note_breach)
        yield tab
    assert not faults, faults
