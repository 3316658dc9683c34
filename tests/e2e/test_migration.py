"""Taking over a fleet from the Go provider, and giving it back."""

import json

import pytest
from fleet import become_active, calls, configure, drain, knobs, server_ids, states, stuck, together
from go_provider import SHARD_METADATA, GoProvider
from harness import run, until


@pytest.fixture
def go(lab, owner, tmp_path):
    with knobs(lab, build_seconds=0, boot_seconds=0, power_seconds=0):
        yield GoProvider(lab, owner, tmp_path)


@pytest.fixture
def swap(start, lab, go):
    """Starts ours with its command line. The lab's sshd is not on port 22, and its kubectl prints nothing."""
    env = {**lab.env(), "BIGFLEET_OVH_SSH_PORT": lab.ssh_port, "BIGFLEET_OVH_READINESS": "hook",
           "BIGFLEET_OVH_COOL_DOWN": "1s", "BIGFLEET_OVH_ALLOW_UNAUTHENTICATED": "true"}
    return lambda: start(*go.command_line(), env=env)


def occupied(provider):
    return {machine: state for machine, state in states(provider).items() if state != "SPECULATIVE"}


def give_back(provider, machine):
    if provider.shard("get", machine)["state"] == "CONFIGURED":
        drain(provider, machine)
    provider.shard("delete", machine)
    until(f"{machine} to be deleted", lambda: machine not in occupied(provider))


def test_a_fleet_is_taken_over_from_its_state_file_with_no_server_lost_or_doubled(swap, go, lab, owner, tmp_path):
    joined, idle, stamped, failed, leaked = map(go.machine_id, range(5))
    servers = together(lambda slot: go.launch(slot, {0: "prod", 2: "staging"}.get(slot)), range(5))
    become_active(lab, servers)
    fence = {"shard_id": "shard-0", "machine_id": joined, "epoch": 3, "sequence": 7}
    operation = {"machine_id": joined, "kind": "configure", "operation_id": "op-6"}
    go.save([go.record(0, "Configured", servers[0], "prod"), go.record(1, "Idle", servers[1]),
             go.record(2, "Idle", servers[2]), go.record(3, "Failed", servers[3], error="configure: ssh refused"),
             go.record(4, "Speculative"), go.record(5, "Speculative")], [fence], [operation])
    file_before = go.state.read_bytes(), go.state.stat().st_mtime_ns
    expected = {joined: "CONFIGURED", idle: "IDLE", stamped: "CONFIGURED", failed: "FAILED", leaked: "FAILED"}

    folder_before = sorted(tmp_path.iterdir())
    preview = run("import", "--dry-run", *go.command_line(), env=lab.env())
    assert preview.returncode == 0, preview.stderr
    rows = [line.split() for line in preview.stdout.splitlines() if line.startswith(owner)]
    assert {row[0]: row[1] for row in rows} == expected
    assert [row[2] for row in rows] == servers
    assert sorted(tmp_path.iterdir()) == folder_before

    provider = swap()
    assert occupied(provider) == expected
    assert provider.free_slots() == [f"{owner}-b2-7-gra11-005-g1"]
    assert provider.shard("get", joined)["shard_metadata"] == SHARD_METADATA
    assert provider.shard("get", stamped)["cluster"] == "staging"
    until("two machines to be held", lambda: stuck(provider) == {"imported": {failed, leaked}})
    stale = run("drain", joined, "--addr", provider.addr, "--shard-id=shard-0", "--epoch=3", "--sequence=6")
    assert stale.returncode != 0 and "fenc" in stale.stderr.lower()
    assert provider.shard("configure", joined, "--cluster=prod")["operation_id"] == "op-6"

    back = tmp_path / "back.json"
    done = run("export", "--format=go", back, f"--provider={owner}", "--admin-addr", provider.admin_addr)
    assert done.returncode == 0, done.stderr
    exported = json.loads(back.read_text())
    records = {record["ID"]: record for record in exported["machines"]}
    assert records.keys() == set(map(go.machine_id, range(6)))
    assert records[joined] == {**go.record(0, "Configured", servers[0], "prod"), "Labels": {}}
    assert exported["fences"] == [fence] and operation in exported["ops"]

    configure(provider, idle)
    together(lambda machine: give_back(provider, machine), [joined, idle, stamped])
    assert all(any("drain" in call for call in calls(lab, server, "kubectl")) for server in servers[:3])
    assert [len(calls(lab, server, "bootstrap")) for server in servers] == [0, 1, 0, 0, 0]

    # A second import would bring the deleted machines back.
    provider.stop()
    provider = swap()
    assert occupied(provider) == {failed: "FAILED", leaked: "FAILED"}
    assert server_ids(lab, owner) == sorted(servers[3:])

    provider.admin("retire", failed, leaked, "--force", "--yes", "--why=nothing runs there")
    until("every slot to be free", lambda: len(provider.free_slots()) == 6)
    assert not any("/" in machine for machine in states(provider))
    assert lab.servers(owner) == []
    assert (go.state.read_bytes(), go.state.stat().st_mtime_ns) == file_before


def test_with_no_state_file_the_fleet_is_rebuilt_from_its_servers(swap, go, lab, owner):
    joined, idle = go.machine_id(0), go.machine_id(1)
    servers = together(lambda slot: go.launch(slot, {0: "prod"}.get(slot)), range(2))
    become_active(lab, servers)

    provider = swap()
    assert occupied(provider) == {joined: "CONFIGURED", idle: "IDLE"}
    assert [provider.shard("get", machine)["host"]["ref"] for machine in (joined, idle)] == servers
    assert len(provider.free_slots()) == 4

    together(lambda machine: give_back(provider, machine), [joined, idle])
    assert any("drain" in call for call in calls(lab, servers[0], "kubectl"))
    until("every slot to be free", lambda: len(provider.free_slots()) == 6)
    assert lab.servers(owner) == []
