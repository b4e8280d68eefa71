"""Debian's Firefox, with the few methods of a Playwright page that tests of layout need.

Playwright drives only its own build, so this speaks Marionette: JSON, each message after its size.
"""

import base64
import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from itertools import takewhile

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
SETTINGS = {
    "marionette.port": 0,
    # Back must load the page again, as it does once a browser has dropped its copy.
    "browser.sessionhistory.max_total_viewers": 0,
    # The rest spare it processes and work that these pages do not need.
    "fission.autostart": False,
    "extensions.webextensions.remote": False,
    "network.process.enabled": False,
    "media.rdd-process.enabled": False,
    "browser.newtab.preload": False,
    "browser.newtabpage.enabled": False,
    "browser.tabs.remote.separatePrivilegedContentProcess": False,
    "layout.frame_rate": 10,
    "dom.ipc.processPrelaunch.enabled": False,
}


@contextmanager
def firefox_page(profile):
    assert FIREFOX, "These tests need `firefox-esr` or `firefox` on PATH."
    lines = (f"user_pref({json.dumps(key)}, {json.dumps(SETTINGS[key])});\n" for key in SETTINGS)
    (profile / "user.js").write_text("".join(lines))
    command = [FIREFOX, "--headless", "--marionette", "--remote-allow-system-access"]
    command += ["--no-remote", "--profile", profile]
    port, quiet = profile / "MarionetteActivePort", subprocess.DEVNULL
    variables = os.environ | {"HOME": str(profile)}
    with subprocess.Popen(command, env=variables, stdout=quiet, stderr=quiet) as process:
        try:
            deadline = time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.05)
            with socket.create_connection(("127.0.0.1", int(port.read_text())), 120) as connection:
                yield FirefoxPage(connection.makefile("rwb"))
        finally:
            process.terminate()


class FirefoxPage:
    def __init__(self, stream):
        self._stream = stream
        self._read()
        self._ask("NewSession")

    def goto(self, url):
        self._ask("Navigate", url=url)

    def go_back(self):
        self._ask("Back")

    def evaluate(self, expression):
        return self._ask("ExecuteScript", script=f"return {expression.strip()}", args=[])

    def click(self, selector):
        self._ask("ElementClick", id=self._find(selector))

    def fill(self, selector, text):
        self._ask("ElementClear", id=self._find(selector))
        self._ask("ElementSendKeys", id=self._find(selector), text=text)

    def set_viewport_size(self, size):
        """No window is narrower than 500 pixels, so this sizes the page inside it."""
        script = "Object.assign(gBrowser.selectedBrowser.style, arguments[0])"
        style = {
            f"{end}{side.title()}": f"{size[side]}px" for side in size for end in ("min", "max")
        }
        self._ask("Marionette:SetContext", value="chrome")
        self._ask("ExecuteScript", script=script, args=[style])
        self._ask("Marionette:SetContext", value="content")

    def pdf(self):
        return base64.b64decode(self._ask("Print", shrinkToFit=False))

    def _find(self, selector):
        (element,) = self._ask("FindElement", using="css selector", value=selector).values()
        return element

    def _ask(self, command, **parameters):
        message = json.dumps(
            [0, 1, command if ":" in command else f"WebDriver:{command}", parameters]
        ).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._read()
        assert not error, error
        return result.get("value")

    def _read(self):
        size = b"".join(takewhile(b":".__ne__, iter(lambda: self._stream.read(1), b"")))
        return json.loads(self._stream.read(int(size)))
