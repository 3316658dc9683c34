"""What the lifecycle, healing and migration tests do to several machines, and to the lab."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from harness import QUICK, until

# Its guests' kubectl prints nothing, and a faster poll would only starve its Nova of processor time.
ON_THE_LAB = [*QUICK, "--readiness=hook", "--time-scale=1"]


def together(work, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def offerings(folder, *entries):
    """Writes an offerings file, and gives the flag that names it."""
    path = folder / "offerings.json"
    path.write_text(json.dumps(entries))
    return f"--offerings={path}"


@contextmanager
def knobs(lab, **changes):
    path, draft = lab.folder / "knobs.json", lab.folder / "knobs.draft"

    def put(text):
        # The hypervisor may read it at any moment.
        draft.write_text(text)
        draft.replace(path)

    before = path.read_text()
    put(json.dumps({**json.loads(before), **changes}))
    try:
        yield
    finally:
        put(before)


def move(provider, verb, machine, state, *more):
    now = provider.shard(verb, machine, "--wait", *more)["machine"]
    assert now["state"] == state, now["last_error"]
    return now


def create(provider, machine):
    """Gives the server's id."""
    return move(provider, "create", machine, "IDLE")["host"]["ref"]


def configure(provider, machine, *more):
    return move(provider, "configure", machine, "CONFIGURED", "--cluster=prod", *more)


def drain(provider, machine):
    move(provider, "drain", machine, "IDLE")


def states(provider):
    return {machine["id"]: machine["state"] for machine in provider.shard("list")}


def stuck(provider):
    """The ids of what needs attention, by reason code."""
    found = {}
    for group in provider.admin("stuck")["stuck"]:
        found.setdefault(group["code"], set()).update(subject["id"] for subject in group["subjects"])
    return found


def server_ids(lab, owner):
    return sorted(server["id"] for server in lab.servers(owner))


def become_active(lab, servers):
    """By a list with no detail, which is the cheapest question for Nova."""
    def active():
        return {server["id"] for server in lab.nova("GET", "/servers?status=ACTIVE")["servers"]}

    # A lab's first builds are slow on a busy machine.
    until("the servers to be ACTIVE", lambda: set(servers) <= active(), seconds=240)


def calls(lab, server, program):
    """The arguments of each run of `bootstrap` or `kubectl` on that server."""
    return [path.read_text().splitlines() for path in sorted((lab.guest(server) / "record").glob(f"{program}.*.args"))]
