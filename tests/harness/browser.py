"""A headless Chromium, and the web page in it. Importing this skips the tests where Selenium is missing."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness import TIMEOUT, wait_until

webdriver = pytest.importorskip("selenium.webdriver", reason="python3-selenium is not installed")
errors = pytest.importorskip("selenium.common.exceptions")
Keys = webdriver.Keys


@contextmanager
def chromium_with(profile):
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromium-driver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for argument in (
        "--headless=new",
        "--no-sandbox",  # it cannot start as root, or in most containers
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={profile}",
    ):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options=options, service=webdriver.chrome.service.Service(driver)) as running:
        running.set_page_load_timeout(TIMEOUT)
        yield running


class Page:
    def __init__(self, browser):
        self.browser, self.expected_errors = browser, []

    def open(self, web, width=1400, height=900, address=""):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        self.browser.get(web.url + address)

    def script(self, source, *arguments):
        return self.browser.execute_script(source, *arguments)

    def until(self, condition):
        def holds():
            try:
                return condition()
            except errors.StaleElementReferenceException:
                return False

        return wait_until(holds, every=0.03)

    def all(self, selector):
        """Those that are shown."""
        return self.script(
            "return [...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())", selector
        )

    def find(self, selector, text=""):
        """The first that is shown and holds the text, once there is one."""
        return self.until(lambda: next((e for e in self.all(selector) if text in e.get_property("textContent")), None))

    def click(self, selector, text=""):
        element = self.find(selector, text)
        self.script("arguments[0].scrollIntoView({block: 'center'})", element)
        element.click()

    def fill(self, **fields):
        for name, value in fields.items():
            self.find(f"#field-{name}").send_keys(Keys.CONTROL, "a", Keys.NULL, str(value))

    def choose(self, model, task):
        tasks, menu = self.until(lambda: self.all("#tasks label")), self.find("#model")
        if menu.get_property("value") != model:
            menu.find_element("css selector", f'[value="{model}"]').click()
            self.until(lambda: self.all("#tasks label") != tasks)
        self.click("#tasks label", task)

    def picture_width(self, selector):
        """Once it has loaded."""
        return self.until(lambda: self.find(selector).get_property("naturalWidth"))

    def show(self, job):
        self.click(f'.card[data-id="{job}"] .open')
        self.find("#detail-title", f"#{job}")

    def cards(self):
        return [card.get_attribute("data-id") for card in self.all(".card")]

    def give_file(self, event, selector, path, kind):
        """As a `paste` or a `drop` on the element does."""
        self.script(
            """const [type, target, bytes, name, kind] = arguments;
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name, {type: kind}));
            const options = {dataTransfer: transfer, clipboardData: transfer, bubbles: true, cancelable: true};
            target.dispatchEvent(new (type === "drop" ? DragEvent : ClipboardEvent)(type, options));""",
            event,
            self.find(selector),
            list(Path(path).read_bytes()),
            Path(path).name,
            kind,
        )

    def paint(self, *points):
        """One stroke of the mask brush, through points given as shares of the picture's width and height."""
        canvas = self.find("#brush-canvas")
        actions = webdriver.ActionChains(self.browser, duration=0)
        for number, (x, y) in enumerate(points):
            offset = round((x - 0.5) * canvas.size["width"]), round((y - 0.5) * canvas.size["height"])
            actions.move_to_element_with_offset(canvas, *offset)
            if number == 0:
                actions.click_and_hold()
        actions.release().perform()

    def press(self, *keys):
        webdriver.ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def has_focus(self, selector):
        return self.script("return document.activeElement.matches(arguments[0])", selector)

    def tab_to(self, selector):
        for _ in range(60):
            if self.has_focus(selector):
                return
            self.press(Keys.TAB)
        pytest.fail(f"the Tab key does not reach {selector}")
