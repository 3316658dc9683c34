"""From an alert to the cure, on the page and with commands, and what can get in the way."""

import json
import os
import pty
import re
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from browser import PATIENCE, call, failed, joined, orders
from harness import BARE_ENV, BINARY, run, until
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

BAD, HEALTHY = 30, 4


@pytest.fixture
def night(visit, tmp_path):
    """A tab on 20,000 slots, in which thirty machines of two offerings have failed from one image."""
    offerings = tmp_path / "offerings.json"
    offerings.write_text(json.dumps([
        {"flavor": "b2-7", "region": "GRA11", "count": 10_000, "image": "node-good"},
        {"flavor": "b2-7", "region": "SBG5", "count": 4000, "image": "node-good"},
        {"flavor": "c2-7", "region": "GRA11", "count": 3000, "image": "fault-error"},
        {"flavor": "c2-7", "region": "SBG5", "count": 3000, "image": "fault-error"},
    ]))
    tab = visit(f"--offerings={offerings}", "--cool-down=1h")
    provider = tab.provider

    def slots(flavor, count):
        zones = ("gra11", "sbg5")
        return [f"ovh-public-{flavor}-{zone}-{index:03}-g1" for index in range(count // 2) for zone in zones]

    def join(position_and_machine):
        position, machine = position_and_machine
        call(provider, "create", machine, "--wait")
        # Few enough in each cluster that none holds its Configures back.
        run("configure", machine, f"--cluster=prod-{position % 10}", "--wait", "--addr", provider.addr)

    with ThreadPoolExecutor(4) as pool:
        for machines in (slots("b2-7", HEALTHY), slots("c2-7", BAD)):
            list(pool.map(join, enumerate(machines)))
    return tab


def is_cured(provider):
    return not provider.admin("stuck")["stuck"] and len(provider.admin("list", "--state=CONFIGURED")) == HEALTHY


def test_by_keyboard_on_a_phone_thirty_failures_are_traced_to_their_image_and_cleared_with_one_order(night):
    tab = night
    tab.as_phone()
    tab.open()
    tab.shows("all 30 have image fault-error, first used at", ".finding")
    assert tab.fits_a_phone()
    tab.tab_to(".shared a")
    tab.press(Keys.ENTER)
    tab.shows("1 to 30 of 30")
    assert tab.texts(".chip") == ["image fault-error ✕"] and tab.fits_a_phone()
    tab.tab_to("button[value*=retire]")
    tab.press(Keys.ENTER)
    tab.shows("Retire: 30 of 30 machines", "h1")

    held = tab.provider.admin("list", "--state=FAILED")[0]["id"]
    tab.provider.admin("hold", held, "--who=ana")
    tab.tab_to("[name=who]")
    tab.press("on-call", Keys.TAB, "a bad image", Keys.ENTER)
    tab.shows(f"changed since the preview: {held}", "[role=alert]")
    tab.shows("Because it is held")
    tab.shows("Retire: 29 of 30 machines", "h1")
    assert [action for action, _, _ in orders(tab.provider)] == ["hold"] and tab.fits_a_phone()

    tab.provider.admin("release", held)
    tab.open("/machines?image=fault-error")
    tab.tab_to("button[value*=retire]")
    tab.press(Keys.ENTER)
    tab.shows("Retire: 30 of 30 machines", "h1")
    tab.tab_to("[name=why]")
    tab.press(Keys.ENTER)
    tab.shows("Next: Each slot returns", ".notice")
    tab.shows("Nothing needs attention.")
    assert orders(tab.provider)[2:] == [("retire", "on-call", "a bad image")] * BAD
    assert is_cured(tab.provider)


class Terminal:
    """A command that asks on a terminal."""

    def __init__(self, *arguments):
        self.screen, child = pty.openpty()
        self.process = subprocess.Popen([BINARY, *arguments], env=BARE_ENV, stdin=child, stdout=child, stderr=child)
        os.close(child)

    def read_to(self, words):
        printed = b""
        while words.encode() not in printed:
            printed += os.read(self.screen, 65536)
        return printed.decode()

    def answer(self, line):
        os.write(self.screen, f"{line}\n".encode())


def test_three_commands_do_the_same(night):
    provider = night.provider
    where = ["--admin-addr", provider.admin_addr]
    image = re.search(r"all 30 have image (\S+),", run("stuck", *where).stdout)[1]
    listed = run("list", f"--image={image}", *where).stdout.splitlines()[1:]
    assert [line.split()[1] for line in listed] == ["FAILED"] * BAD

    terminal = Terminal("retire", f"--image={image}", *where)
    assert "30 of 30 machines" in terminal.read_to("[y/N]")
    held = listed[0].split()[0]
    provider.admin("hold", held)
    terminal.answer("y")
    again = terminal.read_to("[y/N]")
    assert "nothing was done" in again and f"{held}: cannot retire, since it is held" in again
    assert len(orders(provider)) == 1

    terminal.answer("y")
    assert "29 of 30 machines, and leaves 1 out" in terminal.read_to("Next:")
    assert terminal.process.wait(PATIENCE) == 0
    provider.admin("release", held)
    provider.admin("retire", held, "--yes")
    until("the findings to go", lambda: is_cured(provider), PATIENCE)


def test_an_order_reaches_the_ticked_machines_and_the_ticks_outlast_a_redraw_and_a_preview(tab):
    first, _, third = (joined(tab.provider, "web") for _ in range(3))
    tab.open("/machines?cluster=web")
    for machine in (first, third):
        tab.click(f"[type=checkbox][value='{machine}']")
    tab.shows(joined(tab.provider, "web"), "td")
    tab.preview("Retire by force")
    tab.follow("Go back")
    tab.shows("Machines", "h1")
    tab.order("Hold")
    assert [it["id"] for it in tab.provider.admin("list", "--code=held")] == [first, third]


def test_an_order_for_a_ticked_machine_that_has_left_the_list_does_not_fall_on_the_others(tab):
    ticked, _ = (joined(tab.provider, "web") for _ in range(2))
    tab.open("/machines?cluster=web")
    tab.click(f"[type=checkbox][value='{ticked}']")
    call(tab.provider, "drain", ticked, "--wait")
    tab.shows(f"{ticked} is ticked, but has left this list")
    tab.preview("Hold")
    assert tab.texts(".card code") == [ticked]


def test_the_retirement_of_the_wrong_node_is_called_off(visit):
    tab = visit("--shard-notice=10m")
    tab.open(f"/machines/{joined(tab.provider, 'web')}")
    tab.order("Retire by force")
    tab.shows("can still call it off, for 9m")
    tab.order("Cancel the retirement")
    tab.shows("leaves its server and its pods alone", ".notice")
    tab.shows("server-in-use", ".finding")


def test_a_confirmation_that_is_sent_twice_is_done_once(tab):
    tab.open(f"/machines/{failed(tab.provider)}")
    tab.preview("Hold")
    tab.fill("who", "on-call")
    tab.fill("why", "a double click")
    tab.driver.execute_async_script("""
        const body = new URLSearchParams(new FormData(document.querySelector('#confirmation')));
        fetch('/orders', {method: 'POST', body}).then(() => arguments[0]())""")
    tab.press(Keys.ENTER)
    tab.shows("Done: Hold. It was sent more than once, and carried out once.", ".notice")
    assert len(orders(tab.provider)) == 1


def test_a_click_counts_though_a_redraw_falls_between_its_press_and_its_release(tab):
    machine = failed(tab.provider)
    tab.open()

    def refreshes():
        return tab.js("return performance.getEntriesByName(location.href, 'resource').length")

    ActionChains(tab.driver).click_and_hold(tab.driver.find_element(By.CSS_SELECTOR, ".finding button")).perform()
    before = refreshes()
    until("two refreshes", lambda: refreshes() >= before + 2, PATIENCE)
    ActionChains(tab.driver).release().perform()
    tab.shows("Hold", "h1")
    tab.shows(machine)


def test_a_stalled_redis_takes_neither_the_page_nor_what_was_typed(tab):
    machine = failed(tab.provider)
    tab.open(f"/machines/{machine}")
    tab.preview("Hold")
    form = tab.driver.current_window_handle
    tab.driver.switch_to.new_window("window")
    tab.open("/machines")
    tab.fill("q", "half a word")

    tasks = Path(f"/proc/{tab.provider.process.pid}/task").glob("*/children")
    [redis] = [int(pid) for task in tasks for pid in task.read_text().split()]
    os.kill(redis, signal.SIGSTOP)
    try:
        tab.shows("Stale since", "#stale")
        tab.shows(machine, "td")
        assert tab.js("return document.forms[0].q.value") == "half a word"
        tab.driver.close()
        tab.driver.switch_to.window(form)
        tab.confirm("typed in the dark")
        tab.shows("safe to send it again", "[role=alert]")
    finally:
        os.kill(redis, signal.SIGCONT)
    until("Redis to answer", lambda: run("audit", "--admin-addr", tab.provider.admin_addr).returncode == 0)
    tab.click("#confirmation button")
    tab.shows("Done: Hold", ".notice")
    assert orders(tab.provider) == [("hold", "on-call", "typed in the dark")]
