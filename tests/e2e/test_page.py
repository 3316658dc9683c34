"""The operator's page, in Chromium, against the real binary on the fake cloud."""

import html
import http.server
import json
import os
import secrets
import shutil
import threading
from urllib.parse import quote

import pytest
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
HOSTILE = "\"'><img src=x onerror=document.title='ran'><script>document.title='ran'</script>&amp;"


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

    def order(self, action, why="a test", who="on-call"):
        self.fill("who", who)
        self.fill("why", why)
        self.click(f"button[value={action}]")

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


@pytest.fixture(scope="module")
def chromium():
    with launch({}) as session:
        yield session


@pytest.fixture
def visit(chromium, start):
    """Starts a provider, and gives a fresh tab for it."""
    first = chromium.current_window_handle
    chromium.switch_to.new_window("tab")
    for log in ("performance", "browser"):
        chromium.get_log(log)
    yield lambda *flags: Tab(chromium, start(*BRISK, *flags))
    chromium.close()
    chromium.switch_to.window(first)


@pytest.fixture
def tab(visit):
    return visit()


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


def test_an_operator_finds_a_blocked_drain_reads_its_cause_ends_it_and_sees_the_slot_return(tab):
    machine = joined(tab.provider, "fault-drain-block")
    call(tab.provider, "drain", machine)
    until("the drain to be reported", lambda: tab.provider.admin("stuck")["stuck"])

    tab.open()
    for words in ("drain-blocked", "shop/cart-0", "relax the disruption budget", "/h"):
        tab.shows(words, ".finding")
    tab.follow(machine)
    tab.shows("disruption budget cart allows 0", ".operation td")

    tab.order("cancel", "the budget will never allow it")
    tab.shows("Are you sure?")
    assert tab.provider.shard("get", machine)["state"] == "DRAINING"
    tab.click("[name=is_confirmed]")
    tab.shows("FAILED", "h1")

    tab.order("retire")
    tab.shows("may run pods")
    assert tab.texts("h1") == ["Not done"]
    tab.follow("Go back")
    tab.order("retire-force", "its pod has moved")
    tab.shows("even if it runs pods")
    tab.click("[name=is_confirmed]")
    tab.shows("RETIRED", "h1")

    tab.click("main a[href*='q=']")
    tab.shows(successor(machine), "td")
    assert tab.texts("td .pill") == ["SPECULATIVE"]
    tab.follow("Overview")
    tab.shows("Nothing needs attention.")
    tab.follow("Audit")
    tab.shows("a person ordered it", "tbody tr:first-child")
    tab.shows("its pod has moved", "tbody tr:nth-child(2)")
    tab.shows("the budget will never allow it", "tbody tr:last-child")


def test_going_back_from_a_confirmation_changes_nothing(tab):
    machine = failed(tab.provider)
    tab.open(f"/machines/{machine}")
    tab.order("retire")
    tab.follow("Go back")
    tab.shows("FAILED", "h1")
    assert orders(tab.provider) == []


def test_a_paused_workflow_is_reported_and_goes_on_once_it_is_resumed(tab):
    def give(action):
        tab.open()
        tab.click("#pausing summary")
        tab.choose("workflow", "create")
        tab.order(action, "cloud maintenance")

    give("pause")
    tab.shows("create is paused by on-call: cloud maintenance")
    machine = tab.provider.free_slots()[0]
    call(tab.provider, "create", machine)
    assert until("a finding", lambda: tab.provider.admin("stuck")["stuck"])[0]["code"] == "paused"
    give("resume")
    tab.provider.reaches(machine, "IDLE")


def test_free_slots_are_offered_afresh_from_the_page(tab):
    tab.open()
    tab.click("#reoffering summary")
    tab.order("reoffer", "the shard buys nothing")
    until("the order to be answered", lambda: not tab.texts("#reoffering[open]"), PATIENCE)
    tab.open("/audit")
    tab.shows("the shard buys nothing")
    tab.shows("reoffer")


def test_the_cost_page_charts_each_cluster_for_the_span_that_is_asked(tab):
    joined(tab.provider, "web")
    tab.open()
    tab.follow("Cost")
    tab.shows("web", "td")
    tab.shows("not OVHcloud's invoice")
    until("a bar", lambda: tab.js("return [...document.querySelectorAll('main svg rect')]"
                                  ".some(bar => bar.getBoundingClientRect().height > 20)"), PATIENCE)
    tab.shows("ovh-public-b2-15-sbg", "td")
    tab.fill("until", "2020-01-01")
    tab.click("main form button")
    tab.shows("No server ran in this time")


def test_the_page_refreshes_itself_and_keeps_the_readers_place(tab):
    tab.open()
    tab.shows("Nothing needs attention.")
    tab.click("#pausing summary")
    tab.choose("workflow", "drain")
    tab.fill("why", "half a thought")
    tab.tab_to("button[value=resume]")

    tab.shows(failed(tab.provider), ".finding")
    assert tab.has_focus("details[open] button[value=resume]")
    form = "const form = document.querySelector('#pausing form')"
    assert tab.js(f"{form}; return [form.why.value, form.workflow.value]") == ["half a thought", "drain"]


def test_the_page_is_not_redrawn_under_someone_who_types_and_it_says_so(tab):
    tab.open("/machines")
    tab.fill("q", "half")
    field = tab.driver.find_element(By.NAME, "q")
    until("the notice", lambda: "Not refreshing" in tab.js("return getComputedStyle(document.body, '::after').content"),
          PATIENCE)
    tab.press(" a word")
    assert field.get_property("value") == "half a word"


def test_the_page_says_when_the_provider_has_stopped_and_keeps_what_it_showed(tab):
    machine = failed(tab.provider)
    tab.open()
    banner = tab.driver.find_element(By.ID, "stale")
    assert not banner.is_displayed()
    tab.provider.stop()
    until("the banner", banner.is_displayed, PATIENCE)
    tab.shows(machine, ".finding")


def test_a_machine_can_be_found_read_and_retired_without_javascript(start):
    provider = start(*BRISK)
    machine = failed(provider)
    # By preference, since chromedriver's clicks hang when DevTools turns scripts off.
    with launch({"profile.managed_default_content_settings.javascript": 2}) as session:
        tab = Tab(session, provider)
        tab.open()
        assert tab.texts("noscript meta[http-equiv=refresh]"), "scripts are on, or nothing reloads the page"
        tab.follow(machine)
        tab.shows("the join failed", "pre")
        tab.order("retire")
        tab.click("[name=is_confirmed]")
        until("the slot to return", lambda: successor(machine) in provider.free_slots(), PATIENCE)


def test_a_machine_can_be_found_and_retired_by_keyboard_alone(tab):
    machine = failed(tab.provider)
    tab.open()
    tab.press(Keys.TAB)
    assert tab.has_focus("a.skip")
    tab.press(Keys.ENTER, Keys.TAB)
    assert tab.has_focus(".finding a")
    tab.press(Keys.ENTER)
    tab.shows(machine, "h1")

    tab.tab_to("[name=who]")
    # Enter in a field must not give whichever order has the first button.
    tab.press("on-call", Keys.TAB, "a bad image", Keys.ENTER)
    tab.tab_to("button[value=retire]")
    tab.press(Keys.ENTER)
    tab.shows("Are you sure?")
    tab.tab_to("[name=is_confirmed]")
    tab.press(Keys.SPACE)
    until("the slot to return", lambda: successor(machine) in tab.provider.free_slots(), PATIENCE)
    assert orders(tab.provider) == [("retire", "on-call", "a bad image")]


def test_no_view_scrolls_sideways_on_a_phone(visit):
    tab, long_word = visit("--provider=a-long-name-for-a-provider"), "w" * 200
    broken, held = failed(tab.provider), joined(tab.provider, long_word, shard=long_word)
    tab.provider.admin("hold", held, "--why", long_word, "--who", long_word)
    tab.provider.admin("pause", "delete", "--why", long_word)
    tab.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride",
                               {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": True})

    def width():
        return tab.js("return document.documentElement.scrollWidth")

    for path in ("/", "/machines", "/audit", "/cost", "/upkeep", f"/machines/{long_word}", f"/machines/{held}",
                 f"/machines/{broken}"):
        tab.open(path)
        assert width() == 320, path
    tab.order("retire")
    tab.shows("Are you sure?")
    assert width() == 320


def test_search_finds_machines_by_id_server_address_cluster_error_and_state(tab):
    broken, working = failed(tab.provider), joined(tab.provider, "payments")
    described = tab.provider.admin("describe", working)

    def search(text, state=None):
        tab.open("/machines")
        if state:
            tab.choose("state", state)
        tab.fill("q", text)
        tab.press(Keys.ENTER)
        until("the results", lambda: not tab.driver.current_url.endswith("/machines"), PATIENCE)
        return tab.texts("td a.id")

    for text in (working, described["machine"]["server"], "payments"):
        assert search(text) == [working]
    assert search("the join failed") == search("", "FAILED") == [broken]
    assert search("payments", "FAILED") == []
    tab.shows("No machine matches.")
    search(described["address"])
    tab.shows(working, "h1")


def test_a_long_list_puts_trouble_first_and_its_pages_hold_each_machine_once(visit):
    tab = visit("--seed-count=80")
    broken = failed(tab.provider)
    tab.open("/machines")
    first = tab.texts("td a.id")
    tab.follow("Next")
    tab.shows("51 to 80 of 80")
    assert first[0] == broken
    assert sorted(first + tab.texts("td a.id")) == sorted(machine["id"] for machine in tab.provider.shard("list"))
    assert tab.texts("a[rel=next]") == []


def test_machines_with_one_cause_are_one_finding_which_leads_to_all_of_them(tab):
    held = tab.provider.free_slots()[:9]
    tab.provider.admin("hold", *held, "--why", "a recall")
    tab.open()
    assert len(tab.texts(".finding")) == 1
    tab.follow("and 3 more")
    tab.shows("Machines", "h1")
    assert sorted(tab.texts("td a.id")) == sorted(held)


def test_markup_in_a_cluster_id_a_shard_id_a_reason_or_a_search_stays_text(tab):
    machine = joined(tab.provider, f"cluster{HOSTILE}", shard=f"shard{HOSTILE}")

    def stays_text(*places):
        for place in places:
            tab.shows(place + HOSTILE)
        assert tab.texts("main img, body script") == []
        assert tab.driver.title != "ran"

    tab.open(f"/machines/{machine}")
    tab.order("hold", f"why{HOSTILE}", f"who{HOSTILE}")
    stays_text("why", "who", "cluster", "shard")
    pages = {"/": ["why"], "/machines": ["cluster"], "/audit": ["who", "why"], "/cost": ["cluster"]}
    for path, places in pages.items():
        tab.open(path)
        stays_text(*places)
    for path in ("/machines/", "/machines?offering=", "/machines?state=", "/machines?code=", "/cost?since=",
                 "/machines?q="):
        tab.open(path + quote(HOSTILE))
        stays_text()
    assert tab.js("return document.forms[0].q.value") == HOSTILE

    # The confirmation carries the shard's id and the reason back in hidden fields.
    tab.open(f"/machines/{machine}")
    tab.order("reset-fence", HOSTILE)
    tab.shows("Are you sure?")
    stays_text()
    tab.click("[name=is_confirmed]")
    tab.shows(machine, "h1")
    assert tab.provider.admin("describe", machine)["marks"] == []
    assert orders(tab.provider)[-1][2] == HOSTILE


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["another port", "another name"])
def test_a_form_posted_from_another_local_origin_is_refused(tab, host):
    fields = {"action": "hold", "machine": tab.provider.free_slots()[0], "who": "elsewhere", "why": "a test"}
    inputs = "".join(f'<input name="{name}" value="{html.escape(value)}">' for name, value in fields.items())

    class Elsewhere(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<form method="post" action="{tab.root}/orders">{inputs}<button>Go</button>'.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Elsewhere) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            tab.driver.get(f"http://{host}:{server.server_port}/")
            tab.click("button")
            tab.shows("not from another site", "body")
        finally:
            server.shutdown()
    assert orders(tab.provider) == []


@pytest.mark.parametrize("may_act", [False, True], ids=["read-only token", "full token"])
def test_either_token_shows_a_live_page_and_only_the_full_one_shows_actions(visit, tmp_path, may_act):
    for name in ("full", "read"):
        (tmp_path / name).write_text(secrets.token_hex(16))
    tab = visit(f"--admin-token-file={tmp_path}/full", f"--admin-read-token-file={tmp_path}/read")
    token = (tmp_path / ("full" if may_act else "read")).read_text()
    tab.driver.get(f"http://on-call:{token}@{tab.provider.admin_addr}/")
    machine = failed(tab.provider)
    tab.shows(machine, ".finding")
    assert bool(tab.texts("form, button")) == may_act
    tab.follow(machine)
    tab.shows("the join failed", "pre")
    assert bool(tab.texts("form, button")) == may_act


def test_nothing_is_fetched_from_elsewhere_and_nothing_fails_to_load(tab):
    for path in ("/", "/machines", f"/machines/{failed(tab.provider)}", "/audit"):
        tab.open(path)
    urls = tab.requested_urls()
    assert {f"{tab.root}/{name}" for name in ("style.css", "refresh.js", "icon.svg")} <= urls
    assert [url for url in urls if not url.startswith(f"{tab.root}/")] == []
    # What the content policy blocks is never requested, but it is logged.
    assert tab.driver.get_log("browser") == []
