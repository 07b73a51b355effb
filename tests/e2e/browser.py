"""Headless Chromium, driven over WebDriver on loopback."""

import base64
import contextlib
import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import unittest

import harness
from daemons import clients, servers

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
ENTER, ESCAPE, LEFT, UP, RIGHT, DOWN = "\ue007", "\ue00c", "\ue012", "\ue013", "\ue014", "\ue015"
FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
         "--disable-background-networking", "--disable-component-update",
         "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"]


def find(name):
    if not (path := shutil.which(name)):
        raise unittest.SkipTest(f"{name} is not installed: run `make setup`")
    return path


def end_group(process):
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


class Browser:
    """One tab, the size of a small laptop's screen. It runs while entered."""

    def __enter__(self):
        chromium, chromedriver = find("chromium"), find("chromedriver")
        with contextlib.ExitStack() as cleanup:
            home = tempfile.mkdtemp(prefix="plumber-test-")
            cleanup.callback(shutil.rmtree, home, ignore_errors=True)
            self.port, self.session = servers.free_port(), "/session"
            cleanup.callback(end_group, subprocess.Popen(
                [chromedriver, f"--port={self.port}"], start_new_session=True,
                env={"PATH": os.environ["PATH"], "HOME": home, "TMPDIR": home},
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL))
            harness.wait_until(self.listens, "chromedriver listens")

            flags = [*FLAGS, f"--user-data-dir={home}/profile"]
            flags += ["--no-sandbox"] if os.geteuid() == 0 else []
            self.session += "/" + self.post("", capabilities={"alwaysMatch": {
                "goog:chromeOptions": {"binary": chromium, "args": flags},
                "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
            }})["sessionId"]
            cleanup.callback(self.call, "DELETE", "")
            self.resize(1366, 768)
            self.cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self.cleanup.close()

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex((clients.HOST, self.port)) == 0

    def call(self, method, path, body=None):
        with contextlib.closing(http.client.HTTPConnection(clients.HOST, self.port)) as connection:
            connection.request(method, self.session + path, body)
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, f"{path}: {value['message']}"
        return value

    def post(self, path, **fields):
        return self.call("POST", path, json.dumps(fields))

    def devtools(self, command, **parameters):
        return self.post("/goog/cdp/execute", cmd=command, params=parameters)

    def resize(self, width, height):
        self.devtools("Emulation.setDeviceMetricsOverride", width=width, height=height,
                      deviceScaleFactor=1, mobile=False)

    def open(self, path, scheme="light", scripts=True):
        self.post("/url", url="about:blank")
        self.console(), self.requests()  # reading a log empties it
        self.devtools("Emulation.setScriptExecutionDisabled", value=not scripts)
        self.prefer(scheme)
        self.post("/url", url=path.as_uri())

    def prefer(self, scheme, media=""):
        self.devtools("Emulation.setEmulatedMedia", media=media,
                      features=[{"name": "prefers-color-scheme", "value": scheme}])

    def console(self):
        return [entry["message"] for entry in self.post("/se/log", type="browser")]

    def requests(self):
        """The addresses that the tab has asked for since the last call."""
        events = (json.loads(entry["message"])["message"]
                  for entry in self.post("/se/log", type="performance"))
        return [event["params"]["request"]["url"] for event in events
                if event["method"] == "Network.requestWillBeSent"]

    def evaluate(self, expression, *arguments):
        return self.post("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector):
        """The text of each match that is displayed."""
        return self.evaluate("[...document.querySelectorAll(arguments[0])]"
                             ".filter(e => e.checkVisibility()).map(e => e.textContent)", selector)

    def element(self, selector, index=0):
        return self.post("/elements", using="css selector", value=selector)[index]

    def click(self, selector, index=0):
        element = self.element(selector, index)
        self.evaluate("arguments[0].scrollIntoView({block: 'center'})", element)
        self.post(f"/element/{element[ELEMENT]}/click")

    def hover(self, selector):
        element = self.element(selector)
        self.evaluate("(arguments[0].scrollIntoView({block: 'center'}), new Promise("
                      "done => requestAnimationFrame(() => requestAnimationFrame(done))))", element)
        self.post("/actions", actions=[{"type": "pointer", "id": "mouse", "actions": [
            {"type": "pointerMove", "origin": element, "x": 0, "y": 0}]}])

    def press(self, keys):
        self.post("/actions", actions=[{"type": "key", "id": "keyboard", "actions": [
            {"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]}])

    def screenshot(self):
        """As a PNG."""
        return base64.b64decode(self.call("GET", "/screenshot"))
