"""Headless browsers, and a tab that is driven by what a person sees in it."""

import os
import shutil
import time

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select

PATIENCE_SECONDS = 120
_NOWHERE = 9
"""A port on loopback that Firefox is told is its proxy, so that it reaches nothing else."""
_FIND = """
const root = document.querySelector("dialog[open]") ?? document;
const text = (x) => (x.matches("input, select") ? x.labels[0] : x)?.innerText;
return [...root.querySelectorAll("button, a, summary, input, select")]
  .find((x) => [x.ariaLabel, text(x)].some((name) => name?.trim() === arguments[0])) ?? null;
"""


def start(name, downloads):
    if name == "chromium":
        options = webdriver.ChromeOptions()
        program, driver = _found("CHROMIUM", "chromium"), _found("CHROMEDRIVER", "chromedriver")
        for flag in ("headless", "no-sandbox", "disable-gpu", "disable-component-update"):
            options.add_argument(f"--{flag}")
        options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
        options.binary_location, options.enable_bidi = program, True
        return webdriver.Chrome(options, webdriver.ChromeService(driver))
    options = webdriver.FirefoxOptions()
    program, driver = (
        _found("FIREFOX", "firefox", "firefox-esr"),
        _found("GECKODRIVER", "geckodriver"),
    )
    options.add_argument("-headless")
    preferences = {"network.proxy.type": 1, "network.proxy.allow_bypass": False}
    preferences |= {"network.proxy.failover_direct": False, "network.dns.disabled": True}
    for scheme in ("http", "ssl"):
        preferences[f"network.proxy.{scheme}"] = "127.0.0.1"
        preferences[f"network.proxy.{scheme}_port"] = _NOWHERE
    preferences |= {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
    for key, value in preferences.items():
        options.set_preference(key, value)
    options.binary_location, options.enable_bidi = program, True
    return webdriver.Firefox(options, webdriver.FirefoxService(driver))


def _found(variable, *programs):
    path = os.environ.get(variable) or next(filter(None, map(shutil.which, programs)), None)
    return path or pytest.skip(f"Put {programs[0]} on the PATH, or its path in {variable}.")


class Tab:
    def __init__(self, driver, url):
        self.driver, self.url, self.run = driver, url, driver.execute_script

    def until(self, condition, what="a condition"):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (found := condition()):
            assert time.monotonic() < deadline, f"Waited in vain for {what}:\n{self.text()}"
            time.sleep(0.05)
        return found

    def text(self, within="body"):
        script = "return [...document.querySelectorAll(arguments[0])].map((x) => x.innerText)"
        return "\n".join(self.run(script, within))

    def sees(self, text, within="body"):
        self.until(lambda: text in self.text(within), repr(text))

    def loses(self, text, within="body"):
        self.until(lambda: text not in self.text(within), f"the end of {text!r}")

    def offers(self, name):
        return self.run(_FIND, name)

    def control(self, name):
        found = self.until(lambda: self.offers(name), f"the control {name!r}")
        self.run("arguments[0].scrollIntoView({block: 'center'})", found)
        return found

    def press(self, name):
        self.control(name).click()

    def fill(self, name, text):
        self.run("arguments[0].focus(); arguments[0].select()", self.control(name))
        self.type(Keys.BACKSPACE, text)

    def choose(self, name, value):
        options = Select(self.control(name)).options
        next(x for x in options if x.get_property("value") == str(value)).click()

    def pick(self, name, *paths):
        """Answers the file chooser that the button would open."""
        chooser = self.run("return arguments[0].nextSibling", self.control(name))
        chooser.send_keys("\n".join(map(str, paths)))

    def type(self, *keys):
        text = "".join(keys).replace("\n", Keys.ENTER).replace("\t", Keys.TAB)
        ActionChains(self.driver, duration=0).send_keys(text).perform()

    def tab_to(self, name):
        """Returns how many presses of Tab it took."""
        wanted = self.until(lambda: self.offers(name), f"the control {name!r}")
        for presses in range(60):
            if self.driver.switch_to.active_element == wanted:
                return presses
            self.type(Keys.TAB)
        raise AssertionError(f"Tab never reached {name}.")

    def sign_in(self, key):
        self.fill("API key", f"{key}\n")
        self.control("Sign out")

    def resize(self, width, height):
        """Sets the size of the page itself, which can be narrower than any window."""
        context = self.driver.current_window_handle
        self.driver.browsing_context.set_viewport(
            context=context, viewport={"width": width, "height": height}
        )

    def box(self, selector):
        script = "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()"
        return self.run(script, selector)
