import secrets

import pytest
from browser import BRISK, Tab, launch
from harness import Lab, Provider
from kube_scenarios import playing


@pytest.fixture
def start(tmp_path):
    """Starts providers, and stops them afterwards. A failed test shows their logs."""
    started = []

    def start_one(*flags, env=None):
        started.append(Provider(tmp_path, flags, env))
        return started[-1].wait_until_serving()

    yield start_one
    for provider in started:
        provider.stop()
        print("".join(line for line in provider.log().splitlines(True) if "method=Get" not in line))


@pytest.fixture(scope="session")
def lab():
    return Lab()


@pytest.fixture
def owner(lab):
    """A --provider name of this test's own, whose servers are deleted afterwards."""
    name = f"t{secrets.token_hex(3)}"
    yield name
    for server in lab.servers(name):
        lab.nova("DELETE", f"/servers/{server['id']}")


@pytest.fixture(scope="module")
def outcomes(request, lab, tmp_path_factory):
    """Of a module's scenarios, which run side by side."""
    tests = [test for test in request.session.items if getattr(test, "module", None) is request.module]
    with playing(tests, lab, tmp_path_factory.mktemp("kube")) as futures:
        yield futures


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
