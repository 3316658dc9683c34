"""A machine's whole life on a stock image: once with a pasted token, and beside it with a minted one.

The first joins its cluster again, on the same disk. The second moves to another, and so is rebuilt.
"""

import re
from concurrent.futures import ThreadPoolExecutor

from real_machine import RealMachine, timed

CLOUD_CONFIG = """#cloud-config
write_files:
  - path: /etc/bigfleet/cluster
    content: |
      prod
runcmd:
  - kubeadm join {endpoint} --token={token} --discovery-token-ca-cert-hash={pin}
"""
SCRIPT = """#!/bin/bash
set -eu
echo prod >/etc/bigfleet/cluster
sudo kubeadm join --token {token} --discovery-token-ca-cert-hash {pin} {endpoint}
"""
# Under emulation, installing the packages alone can take six minutes.
SLOW = "--configure-timeout=14m"
# No kubelet may give itself this one.
ROLE_LABEL = ", node-role.kubernetes.io/worker: batch"
OTHER_PLUGINS_LEAVE = """
ip link add flannel.1 type vxlan id 1 dstport 8472
ip route add 10.244.200.0/24 via 10.0.2.99
ip route add 10.244.202.0/24 via 10.0.2.98 proto kernel
mkdir -p /run/calico/cgroup && mount -t cgroup2 none /run/calico/cgroup
ip route add blackhole 10.244.201.0/26 proto bird
iptables -t nat -N cali-nat-outgoing
iptables -t nat -A POSTROUTING -j cali-nat-outgoing
iptables -A INPUT -p tcp --dport 23 -j DROP
"""


def live(machine, second_cluster, first_blob, second_blob):
    cluster, provider = machine.cluster, machine.provider
    estimate = machine.listed()["allocatable"]
    provider.shard("create", machine.id)
    machine.reaches("IDLE")
    machine.assert_host_key_is_its_own()
    machine.joins(first_blob)
    machine.assert_node_is_as_listed()
    assert cluster.tokens_of(machine.id) == []

    exact = machine.listed()["allocatable"]
    print(f"estimated {estimate}\n   listed {exact}\n Node has {cluster.node(machine.id)['status']['allocatable']}")
    assert exact.keys() == {"cpu", "memory", "ephemeral-storage", "pods"}
    for resource in ("memory", "ephemeral-storage"):
        assert int(estimate[resource].removesuffix("Mi")) < int(exact[resource].removesuffix("Mi"))
    timed("free slots list it too", lambda: provider.shard("get", provider.free_slots()[0])["allocatable"] == exact)
    machine.deploy_pod_that_fills_it(exact)
    first_address = machine.runs_its_pod()

    machine.shell(OTHER_PLUGINS_LEAVE)
    machine.drains_once_its_budget_allows()
    network = machine.shell("ip link; ip route; iptables-save; ls /run")
    assert [word for word in ("cni0", "flannel.1", "10.244.", "cali") if word in network] == []
    assert "--dport 23" in network and "default via" in network and "10.0.2.0/24 dev" in network

    machine.shell("touch /var/tmp/of-prod")
    machine.joins(second_blob, second_cluster)
    assert ("of-prod" in machine.shell("ls /var/tmp")) == (second_cluster == "prod")
    machine.assert_node_is_as_listed()
    machine.deploy_pod_that_fills_it(machine.listed()["allocatable"])
    assert machine.runs_its_pod().rpartition(".")[0] != first_address.rpartition(".")[0], "it has another pod range"
    written = machine.shell("journalctl; grep -rIh '' /opt/bigfleet /var/log/*.log")
    assert "COMMAND=" in written and not re.search(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b", written), "a token was written"

    machine.shell("sync")
    server = provider.describe(machine.id)["machine"]["server"]
    machine.lab.nova("POST", f"/servers/{server}/action", {"reboot": {"type": "HARD"}})
    machine.runs_its_pod(restarts=1)
    machine.assert_host_key_is_its_own()
    assert machine.listed()["state"] == "CONFIGURED" and provider.admin("stuck")["stuck"] == []

    machine.drains_once_its_budget_allows()
    provider.shard("delete", machine.id)
    machine.reaches("SPECULATIVE")
    assert cluster.node(machine.id) is None and cluster.tokens_of(machine.id) == []


def test_a_pod_that_takes_all_that_we_list_runs_through_a_drain_a_second_join_and_a_reboot(lab, cluster, start):
    _, _, endpoint, _, token, _, pin = cluster.join_command().split()
    pasted = [blob.format(endpoint=endpoint, token=token, pin=pin) for blob in (CLOUD_CONFIG, SCRIPT)]
    lives = [
        (start("pasted", SLOW, disk="stock", more_labels=ROLE_LABEL), ["prod", *pasted]),
        (start("minted", SLOW, "--join-tokens=mint", disk="stock"), ["staging", "", "# no bootstrapTemplate is set\n"]),
    ]
    with ThreadPoolExecutor() as pool:
        lived = [pool.submit(live, RealMachine(lab, cluster, provider, provider.free_slots()[0]), *steps)
                 for provider, steps in lives]
        for life in lived:
            life.add_done_callback(lambda life: print(life.exception() or "", flush=True))
    for life in lived:
        life.result()
    assert lab.servers("pasted") + lab.servers("minted") == []
