"""A cluster that nobody can join, and that has no kubeconfig, so that it is reached by kubectl on its nodes."""

import re
import time

from harness import run
from real_machine import PATIENCE, RealMachine, timed

WANTED = 3
TOKEN = "abcdef.0123456789abcdef"


def act_as_the_shard(provider, blob):
    """One cycle: IDLE machines first, then free slots. Gives how many servers it bought."""
    machines = provider.shard("list")

    def those(*states):
        return [machine["id"] for machine in machines if machine["state"] in states]

    short = WANTED - len(those("CONFIGURING", "CONFIGURED"))
    for machine in those("IDLE")[:short]:
        provider.shard("configure", machine, "--cluster=no-kubeconfig", "--blob-file=-", input=blob)
    to_buy = those("SPECULATIVE")[:max(0, short - len(those("IDLE", "CREATING")))]
    for machine in to_buy:
        provider.shard("create", machine)
    return len(to_buy)


def test_a_wrong_token_costs_a_few_servers_and_the_right_one_lets_the_waiting_ones_join(lab, cluster, start):
    # A kept server is a virtual machine, and the host has only so many cores.
    provider = start("wrong", "--keep-failed=0", disk="baked")
    blob = re.sub(r"--token \S+", f"--token={TOKEN}", cluster.join_command())
    began, bought_at = time.monotonic(), []

    def is_held_back():
        bought_at.extend([time.monotonic() - began] * act_as_the_shard(provider, blob))
        finding = provider.finding("cluster-not-joining")
        return time.monotonic() - began > 600 and finding and finding["subjects"][0]["kind"] == "machine" and finding

    # None waits before the third round of servers has booted, and two rounds have failed to join.
    finding = timed("ten minutes have passed, and Configures are waiting", is_held_back, 2 * PATIENCE)
    print(f"servers were bought at {[round(seconds) for seconds in bought_at]} s")
    print(run("stuck", "--admin-addr", provider.admin_addr).stdout)
    assert len(bought_at) <= 12
    assert "hook-failed" in finding["cause"] and "token" in finding["cause"] and TOKEN not in finding["cause"]

    cluster.kubeadm("token", "create", TOKEN)
    provider.admin("retry", finding["subjects"][0]["id"], "--yes", "--why=the token exists now", "--who=test")

    def has_joined():
        act_as_the_shard(provider, blob)
        joined = provider.shard("list", "--state=CONFIGURED")
        return len(joined) == WANTED and joined

    machine = RealMachine(lab, cluster, provider, timed("all have joined", has_joined)[0]["id"])
    assert provider.finding("cluster-not-joining") is None
    machine.assert_node_is_as_listed()
    machine.deploy_pod_that_fills_it(machine.listed()["allocatable"])
    machine.runs_its_pod()
    machine.drains_once_its_budget_allows()
