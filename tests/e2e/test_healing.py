"""The faults that the lab can stage, and how the fleet comes back from each."""

import json
import re
import signal
from contextlib import contextmanager

import pytest
from fleet import (ON_THE_LAB, become_active, calls, configure, create, knobs, offerings, server_ids, states, stuck,
                   together)
from harness import run, until

HEALING = ["--reconcile-interval=2s", "--shard-notice=500ms", "--cool-down=2s", "--offering-back-off=2s"]


@pytest.fixture(autouse=True)
def brisk_guests(lab):
    with knobs(lab, build_seconds=0, boot_seconds=0, power_seconds=1):
        yield


@pytest.fixture
def offer(start, lab, owner, tmp_path):
    def start_offering(entry, *flags):
        return start(*lab.flags(), *ON_THE_LAB, *HEALING, f"--provider={owner}", offerings(tmp_path, entry), *flags,
                     env=lab.env())

    return start_offering


def successor(provider, machine):
    """Waits until the slot is offered under its next id."""
    heir = re.sub(r"\d+$", lambda generation: str(int(generation[0]) + 1), machine)
    until(f"{heir} to be offered", lambda: heir in provider.free_slots())
    assert machine not in states(provider)
    return heir


def failure(provider, machine):
    """What a machine's Create failed with. Its history outlasts its short time in FAILED."""
    return until(f"{machine} to fail", lambda: provider.admin("describe", machine)["operations"][0]["error"])


def actions(lab, server):
    return sorted(it["action"] for it in lab.nova("GET", f"/servers/{server}/os-instance-actions")["instanceActions"])


@contextmanager
def no_quota(lab):
    path = f"/os-quota-sets/{lab.env()['LAB_PROJECT_ID']}"
    before = lab.nova("GET", path, who="admin")["quota_set"]["instances"]
    lab.nova("PUT", path, {"quota_set": {"instances": 0, "force": True}}, who="admin")
    try:
        yield
    finally:
        lab.nova("PUT", path, {"quota_set": {"instances": before, "force": True}}, who="admin")


@contextmanager
def nova_outage(lab):
    """Gives a function that counts the requests that Nova has refused since."""
    log, switch = lab.folder / "log/nova-access.log", lab.folder / "outage/nova"
    before = log.read_text().count(" 503 ")
    switch.touch()
    try:
        yield lambda: log.read_text().count(" 503 ") - before
    finally:
        switch.unlink()


def test_a_deleted_server_frees_its_slot_a_stopped_one_is_started_and_a_reboot_is_left_alone(offer, lab, owner):
    provider = offer({"flavor": "b2-7", "count": 3})
    deleted, stopped, rebooted = machines = provider.free_slots()
    servers = dict(zip(machines, together(lambda machine: create(provider, machine), machines)))
    before = together(lambda machine: configure(provider, machine), machines)

    lab.nova("DELETE", f"/servers/{servers[deleted]}")
    lab.nova("POST", f"/servers/{servers[stopped]}/action", {"os-stop": None})
    lab.nova("POST", f"/servers/{servers[rebooted]}/action", {"reboot": {"type": "HARD"}})
    successor(provider, deleted)
    until("the stopped server to be started", lambda: "start" in actions(lab, servers[stopped]))
    become_active(lab, [servers[stopped], servers[rebooted]])

    assert "server-lost" in json.dumps(provider.admin("describe", deleted))
    assert [provider.shard("get", machine) for machine in (stopped, rebooted)] == before[1:]
    assert actions(lab, servers[stopped]) == ["create", "start", "stop"]
    assert actions(lab, servers[rebooted]) == ["create", "reboot"]
    assert server_ids(lab, owner) == sorted([servers[stopped], servers[rebooted]])


def test_no_valid_host_fails_the_create_deletes_the_server_and_withdraws_the_offering(offer, lab, owner):
    provider = offer({"flavor": "too-large", "count": 4}, "--flavor-price=too-large=0.01", "--offering-back-off=10m")
    machine = provider.free_slots()[0]
    provider.shard("create", machine)
    assert re.search("No valid host.*no-stock", failure(provider, machine))
    until("the machine to be retired", lambda: machine not in states(provider))
    until("one probe to be left", lambda: len(provider.free_slots()) == 1)
    assert lab.servers(owner) == []


def test_a_spent_quota_is_named_and_the_slots_return_when_it_is_raised(offer, lab, owner):
    provider = offer({"flavor": "b2-7", "count": 3})
    with no_quota(lab):
        until("one probe to be left", lambda: len(provider.free_slots()) == 1)
        [probe] = provider.free_slots()
        provider.shard("create", probe)
        assert "over-quota" in failure(provider, probe)
    until("every slot to return", lambda: len(provider.free_slots()) == 3)
    server = create(provider, successor(provider, probe))
    assert server_ids(lab, owner) == [server]


def test_a_nova_outage_and_a_restart_during_it_fail_no_machine(offer, lab, owner, tmp_path):
    settings = {"flavor": "b2-7", "count": 2}, f"--state={tmp_path / 'state'}", "--lost-after=1s", "--launch-settle=1s"
    provider = offer(*settings)
    resting, late = provider.free_slots()
    server = create(provider, resting)
    with nova_outage(lab) as refused:
        provider.shard("create", late)
        provider.stop()
        provider = offer(*settings)
        until("Nova to refuse many requests", lambda: refused() >= 10)
        assert states(provider) == {resting: "IDLE", late: "CREATING"}
    other = provider.reaches(late, "IDLE")["host"]["ref"]
    assert provider.shard("get", resting)["state"] == "IDLE"
    assert server_ids(lab, owner) == sorted([server, other])


def test_ssh_uses_the_chosen_one_of_two_networks(offer, lab):
    provider = offer({"flavor": "b2-7", "count": 1, "networks": ["Ext-Net", "private"], "ssh_network": "private"})
    [machine] = provider.free_slots()
    server = create(provider, machine)
    configure(provider, machine)
    addresses = lab.nova("GET", f"/servers/{server}/ips")["addresses"]
    assert addresses.keys() == {"Ext-Net", "private"}
    assert provider.admin("describe", machine)["address"] == addresses["private"][0]["addr"]


def test_two_possible_networks_with_none_chosen_is_a_setting_to_correct(lab):
    done = run("doctor", *lab.flags(), *ON_THE_LAB, "--seed-count=1", "--network=", env=lab.env())
    assert done.returncode == 1 and "Ext-Net, private [unknown-network: set --network" in done.stdout


def test_a_lost_store_serves_no_list_until_its_servers_are_adopted(offer, lab, owner, tmp_path):
    entry = {"flavor": "b2-7", "count": 3}
    provider = offer(entry, f"--state={tmp_path / 'lost'}")
    joined, idle, free = provider.free_slots()
    servers = together(lambda machine: create(provider, machine), [joined, idle])
    configure(provider, joined)
    provider.stop(signal.SIGKILL)

    provider = offer(entry, f"--state={tmp_path / 'new'}")
    refusal = run("list", "--addr", provider.addr)
    assert refusal.returncode != 0 and "adopt" in refusal.stderr
    provider.admin("adopt", "--yes", "--why=the disk was lost")
    until("a list", lambda: run("list", "--addr", provider.addr).returncode == 0)
    assert states(provider) == {joined: "CONFIGURED", idle: "IDLE", free: "SPECULATIVE"}
    # The pinned host key came back with the server.
    configure(provider, idle)
    assert [calls(lab, server, "bootstrap") for server in servers] == [[["prod"]]] * 2
    assert server_ids(lab, owner) == sorted(servers)
    assert stuck(provider) == {}
