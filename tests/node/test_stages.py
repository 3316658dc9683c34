"""Where the time goes between a Create and a CONFIGURED machine, at the provider's default timings."""

import subprocess
import time
from typing import NamedTuple

from harness import until
from real_machine import PATIENCE, RealMachine

SSHD_LISTENS = "journalctl --unit=ssh --output=short-unix --grep='Server listening' --quiet | head -n 1"
HOOK_BEGINS_AND_ENDS = "stat --format=%.3Y /opt/bigfleet/*.jobs/*-hook/started /opt/bigfleet/*.jobs/*-hook/exit"


class Stage(NamedTuple):
    whose: str
    what: str
    ended_at: float


def guest_clock_lead(machine):
    """How far the guest's clock is ahead of ours, by the quickest of several round trips."""
    address = machine.provider.describe(machine.id)["address"]
    trips = []
    with subprocess.Popen([*machine.lab.ssh(address), "bash"], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          text=True) as shell:
        for _ in range(10):
            asked_at = time.time()
            print("echo $EPOCHREALTIME", file=shell.stdin, flush=True)
            guest_time = float(shell.stdout.readline())
            took = time.time() - asked_at
            trips.append((took, guest_time - (asked_at + took / 2)))
    _, lead = min(trips)
    return lead


def time_of_sign_in(machine):
    """One SSH session that does nothing, as a measure of the guest's speed."""
    address = machine.provider.describe(machine.id)["address"]
    began = time.monotonic()
    machine.lab.shell(address, "true")
    return time.monotonic() - began


def end_of(operation, step):
    [done] = [event for event in operation["history"] if event["step"] == step and event["what"] == "done"]
    return done["at"] / 1000


def test_the_stages_from_a_create_to_a_ready_node(lab, cluster, start):
    provider = start("stages", "--join-tokens=mint", "--configure-timeout=14m", disk="baked")
    machine = RealMachine(lab, cluster, provider, provider.free_slots()[0])
    provider.shard("create", machine.id)
    machine.reaches("IDLE")
    provider.shard("configure", machine.id, "--cluster=prod", "--blob-file=-")
    until("the Node to be Ready", machine.is_ready, PATIENCE)
    ready_at = time.time()
    machine.reaches("CONFIGURED")

    lead = guest_clock_lead(machine)
    listening_at = float(machine.shell(SSHD_LISTENS).split()[0]) - lead
    hook_began_at, hook_ended_at = [float(at) - lead for at in machine.shell(HOOK_BEGINS_AND_ENDS).split()]
    create, configure = provider.describe(machine.id)["operations"]
    create_stages = [
        Stage("ours", "look up the flavor, image and network", end_of(create, "resolve")),
        Stage("Nova's", "accept the launch", end_of(create, "launch")),
        Stage("server's", "build, and boot until sshd listens", listening_at),
        Stage("ours", "see that sshd answers", end_of(create, "reachable")),
        Stage("ours", "replace the host key, and become IDLE", create["ended"] / 1000),
    ]
    configure_stages = [
        Stage("ours", "stamp the server, and start the hook", hook_began_at),
        Stage("server's", "run the hook", hook_ended_at),
        Stage("server's", "become Ready", max(ready_at, hook_ended_at)),
        Stage("ours", "see that the Node is Ready, and become CONFIGURED", configure["ended"] / 1000),
    ]

    print(machine.timeline())
    our_share = 0.0
    for operation, stages in [(create, create_stages), (configure, configure_stages)]:
        began_at = operation["accepted"] / 1000
        for stage in stages:
            took = stage.ended_at - began_at
            print(f"{took:7.2f} s  {stage.whose:9} {stage.what}")
            # We look at the Node ten times a second, so the provider may see it first.
            assert took > -0.5, "the stages are out of order"
            our_share += took if stage.whose == "ours" else 0
            began_at = stage.ended_at
    print(f"{our_share:7.2f} s  ours in all. One SSH session with this guest takes {time_of_sign_in(machine):.2f} s.")
