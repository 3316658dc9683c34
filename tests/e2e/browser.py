"""Drives the operator's page in Chromium, and sets up the machines that it shows."""

import json
import os
import shutil

from harness import QUICK, run, until
from selenium import webdriver
from selenium.common.exceptions import WebDriverException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

FLAGS = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
         "--disable-component-update", "--disable-sync", "--no-proxy-server"]
BRISK = [*QUICK, "--cool-down=100ms"]
PATIENCE = 20
PHONE_WIDTH = 320


class Tab:
    """Reads the page in one step each time, since it may be redrawn between any two."""

    def __init__(self, driver, provider):
        self.driver, self.provider, self.root = driver, provider, f"http://{provider.admin_addr}"

    def open(self, path="/"):
        self.driver.get(self.root + path)

    def js(self, body, *arguments):
        return self.driver.execute_script(body, *arguments)

    def texts(self, selector):
        return self.js("return [...document.querySelectorAll(arguments[0])].map(it => it.innerText)", selector)

    def shows(self, words, selector="main"):
        def is_shown():
            return any(words in text for text in self.texts(selector))

        until(f"{selector} to show {words!r}", lambda: despite_redraws(is_shown), PATIENCE)

    def _use(self, by, name, action):
        until(name, lambda: despite_redraws(lambda: action(self.driver.find_element(by, name)) or True), PATIENCE)

    def click(self, selector):
        self._use(By.CSS_SELECTOR, selector, lambda element: element.click())

    def follow(self, text):
        self._use(By.LINK_TEXT, text, lambda element: element.click())

    def fill(self, name, text):
        """As a paste, since each key press is slow."""
        unfolded = f"[name={name}]:not(details:not([open]) *)"
        self._use(By.CSS_SELECTOR, unfolded, lambda it: self.js("arguments[0].focus(); arguments[0].select()", it))
        self.driver.execute_cdp_cmd("Input.insertText", {"text": text})

    def choose(self, name, text):
        self._use(By.NAME, name, lambda element: Select(element).select_by_visible_text(text))

    def preview(self, label):
        """Presses the first button with that label."""
        self._use(By.XPATH, f"//button[.='{label}…']", lambda element: element.click())
        self.shows(label.split()[0], "h1")

    def confirm(self, why="a test", who="on-call"):
        self.fill("who", who)
        self.fill("why", why)
        self.press(Keys.ENTER)

    def order(self, label, why="a test", who="on-call"):
        self.preview(label)
        self.confirm(why, who)
        self.shows("Done", ".notice")

    def as_phone(self):
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                                    {"width": PHONE_WIDTH, "height": 640, "deviceScaleFactor": 1, "mobile": True})

    def fits_a_phone(self):
        return self.js("return document.documentElement.scrollWidth") == PHONE_WIDTH

    def press(self, *keys):
        ActionChains(self.driver).send_keys(*keys).perform()

    def has_focus(self, selector):
        return self.js("return document.activeElement.matches(arguments[0])", selector)

    def tab_to(self, selector):
        until(f"Tab to reach {selector}", lambda: self.press(Keys.TAB) or self.has_focus(selector), PATIENCE)
        assert self.js("return getComputedStyle(document.activeElement).outlineStyle") != "none"

    def requested_urls(self):
        events = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        return {event["params"]["request"]["url"] for event in events if event["method"] == "Network.requestWillBeSent"}


def despite_redraws(step):
    try:
        return step()
    except WebDriverException as error:
        print(error.msg)
        return False


def launch(preferences):
    browser, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert browser and driver, "install chromium and chromium-driver"
    options = webdriver.ChromeOptions()
    options.binary_location = browser
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"performance": "ALL", "browser": "ALL"})
    options.add_experimental_option("prefs", preferences)
    options.set_capability("timeouts", {"pageLoad": PATIENCE * 1000})
    return webdriver.Chrome(service=Service(driver), options=options)


def call(provider, *arguments):
    done = run(*arguments, "--addr", provider.addr)
    assert done.returncode == 0, done.stderr


def joined(provider, cluster, state="CONFIGURED", shard="shard-0"):
    machine = provider.free_slots()[0]
    call(provider, "create", machine, "--wait", "--shard-id", shard)
    call(provider, "configure", machine, "--cluster", cluster)
    provider.reaches(machine, state)
    return machine


def failed(provider):
    return joined(provider, "fault-error", "FAILED")


def successor(machine):
    return machine.removesuffix("-g1") + "-g2"


def orders(provider):
    given = [entry for entry in reversed(provider.admin("audit")) if entry["who"] != "bigfleet-ovh"]
    return [(entry["action"], entry["who"], entry["why"]) for entry in given]
