"""The operator's page, in Chromium, against the real binary on the fake cloud."""

import html
import http.server
import secrets
import threading
from urllib.parse import quote

import pytest
from browser import BRISK, PATIENCE, Tab, call, failed, joined, launch, orders, successor
from harness import until
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

HOSTILE = "\"'><img src=x onerror=document.title='ran'><script>document.title='ran'</script>&amp;"


def test_an_operator_finds_a_blocked_drain_reads_its_cause_ends_it_and_sees_the_slot_return(tab):
    machine = joined(tab.provider, "fault-drain-block")
    call(tab.provider, "drain", machine)
    until("the drain to be reported", lambda: tab.provider.admin("stuck")["stuck"])

    tab.open()
    for words in ("drain-blocked", "shop/cart-0", "relax the disruption budget", "/h"):
        tab.shows(words, ".finding")
    tab.follow(machine)
    tab.shows("disruption budget cart allows 0", ".operation td")

    tab.preview("Cancel the operation")
    tab.shows("This order fails its drain.")
    assert tab.provider.shard("get", machine)["state"] == "DRAINING"
    tab.confirm("the budget will never allow it")
    tab.shows("FAILED", "h1")

    assert "Retire…" not in tab.texts("button"), "its server may run pods"
    tab.preview("Retire by force")
    for words in ("even if it runs pods", "in cluster fault-drain-block", "1 pod would die: shop/cart-0"):
        tab.shows(words)
    tab.confirm("its pod has moved")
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


def test_going_back_from_a_preview_changes_nothing_and_keeps_the_text(tab):
    machine = failed(tab.provider)
    tab.open(f"/machines/{machine}")
    tab.preview("Retire")
    tab.fill("why", "half a thought")
    tab.follow("Go back")
    tab.shows("FAILED", "h1")
    assert orders(tab.provider) == []
    tab.preview("Hold")
    until("the text", lambda: tab.js("return document.querySelector('[name=why]').value") == "half a thought", PATIENCE)
    tab.open(f"/machines/{failed(tab.provider)}")
    tab.preview("Hold")
    assert tab.js("return document.querySelector('[name=why]').value") == ""


def test_a_paused_workflow_is_reported_and_goes_on_once_it_is_resumed(tab):
    tab.open()
    tab.click("#pausing summary")
    tab.order("Pause create", "cloud maintenance")
    tab.shows("create is paused by on-call: cloud maintenance", "main > :first-child")
    tab.shows("Resume create", ".finding")
    machine = tab.provider.free_slots()[0]
    call(tab.provider, "create", machine)
    tab.open("/cost")
    tab.order("Resume create")
    tab.provider.reaches(machine, "IDLE")


def test_free_slots_are_offered_afresh_from_the_page(tab):
    tab.open()
    tab.click("#reoffering summary")
    tab.order("Reoffer the free slots", "the shard buys nothing")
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
    tab.tab_to("button[value*=drain]")

    tab.shows(failed(tab.provider), ".finding")
    assert tab.has_focus("details[open] button[value*=drain]")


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
    assert "Stale since" in banner.text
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
        tab.order("Retire")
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

    tab.tab_to("button[value*=retire]")
    tab.press(Keys.SPACE)
    tab.shows("Retire", "h1")
    tab.tab_to("[name=who]")
    tab.press("on-call", Keys.TAB, "a bad image", Keys.ENTER)
    until("the slot to return", lambda: successor(machine) in tab.provider.free_slots(), PATIENCE)
    assert orders(tab.provider) == [("retire", "on-call", "a bad image")]


def test_no_view_scrolls_sideways_on_a_phone(visit):
    tab, long_word = visit("--provider=a-long-name-for-a-provider"), "w" * 200
    broken, held = failed(tab.provider), joined(tab.provider, long_word, shard=long_word)
    tab.provider.admin("hold", held, "--why", long_word, "--who", long_word)
    tab.provider.admin("pause", "delete", "--why", long_word)
    tab.as_phone()

    for path in ("/", "/machines", "/audit", "/cost", "/upkeep", f"/machines/{long_word}", f"/machines/{held}",
                 "/clusters", f"/clusters?name={long_word}", f"/machines?cluster={long_word}", f"/logs/{broken}",
                 f"/machines/{broken}"):
        tab.open(path)
        assert tab.fits_a_phone(), path
    tab.preview("Retire")
    assert tab.fits_a_phone()


def test_search_finds_machines_by_id_server_address_cluster_error_and_state(tab):
    broken, working = failed(tab.provider), joined(tab.provider, "payments")
    described = tab.provider.admin("describe", working)

    def search(text, state=None):
        tab.open("/machines")
        if state:
            tab.click("#exact summary")
            tab.choose("state", state)
        tab.fill("q", text)
        tab.press(Keys.ENTER)
        until("the results", lambda: not tab.driver.current_url.endswith("/machines"), PATIENCE)
        return tab.texts("td a.id")

    for text in (working, described["machine"]["server"].upper(), described["address"], "payments"):
        assert search(text) == [working]
    assert search("the join failed") == search("", "FAILED") == [broken]
    assert search("payments", "FAILED") == []
    tab.shows("No machine matches.")
    tab.follow("state FAILED ✕")
    tab.shows(working, "td")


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
    tab.order("Hold", f"why{HOSTILE}", f"who{HOSTILE}")
    stays_text("why", "who", "cluster", "shard")
    pages = {"/": ["why"], "/machines": ["cluster"], "/audit": ["who", "why"], "/cost": ["cluster"],
             "/clusters": ["cluster"], "/clusters?name=" + quote(f"cluster{HOSTILE}"): ["cluster", "why"]}
    for path, places in pages.items():
        tab.open(path)
        stays_text(*places)
    for path in ("/machines/", "/machines?offering=", "/machines?state=", "/machines?code=", "/cost?since=",
                 "/logs/", "/clusters?name=", "/machines?q="):
        tab.open(path + quote(HOSTILE))
        stays_text()
    assert tab.js("return document.forms[0].q.value") == HOSTILE

    # The confirmation carries the shard's id and the reason back in hidden fields.
    tab.open(f"/machines/{machine}")
    tab.click("button[value*=reset-fence]")
    tab.shows("Reset the fence", "h1")
    stays_text("shard")
    tab.confirm(HOSTILE)
    tab.shows(machine, "h1")
    assert tab.provider.admin("describe", machine)["marks"] == []
    assert orders(tab.provider)[-1][2] == HOSTILE


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"], ids=["another port", "another name"])
def test_a_form_posted_from_another_local_origin_is_refused(tab, host):
    fields = {"order": '{"action": "hold"}', "machine": tab.provider.free_slots()[0], "who": "elsewhere", "why": "x"}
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
    assert ("read-only" in tab.texts("header .pill")) != may_act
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
