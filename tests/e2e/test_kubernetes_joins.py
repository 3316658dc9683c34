"""What a Configure waits for, what it learns from the Node, the tokens that it mints, and proxies."""

import base64
import calendar
import hashlib
import json
import signal
import socket
import subprocess
import time

import yaml
from connect_proxy import proxy_to
from kube_machine import eventually
from kube_scenarios import WAYS, scenario

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
ZONE = "topology.kubernetes.io/zone"
SIZE = {"cpu": "2", "memory": "6861000Ki", "ephemeral-storage": "45000000000", "pods": "110"}
MEASURED = {"cpu": "2", "memory": "6700Mi", "ephemeral-storage": "42915Mi", "pods": "110"}


def offering(stage, name, *flags, **fields):
    """Starts a provider that has just this one."""
    path = stage.world.folder / f"{name}.json"
    path.write_text(json.dumps([{"flavor": "b2-7", "count": 5, **fields}]))
    return stage.world.start_provider(name, f"--offerings={path}", *flags)


def free_slot(provider):
    return provider.shard("list", "--state=SPECULATIVE")[-1]["allocatable"]


def cause_of(provider, code):
    return (provider.finding(code) or {}).get("cause", "")


@scenario(*WAYS)
def test_configure_sets_our_labels_and_waits_until_a_pod_could_land(stage):
    provider = offering(stage, f"picky-{stage.way}", "--reconcile-interval=10s", labels={"team": "batch"},
                        startup_taints=["example.com/setup=true:NoSchedule"],
                        allocatable={"example.com/dongle": 1, "hugepages-2Mi": "1Gi"})
    machine, cluster = stage.machine(provider), stage.cluster
    taints = [UNINITIALIZED, "example.com/setup", "dedicated"]
    cluster.report(machine.node, machine.server, taints=taints, labels={"team": "web", ZONE: "nova"}, allocatable=SIZE)
    machine.configure(cluster)
    machine.waits_because(f"the taint {UNINITIALIZED} to go", "the taint example.com/setup to go",
                          "dongle to be above 0")
    assert cluster.node(machine.node)["metadata"]["labels"] == {
        **provider.shard("get", machine.id)["labels"], ZONE: "nova", "node.kubernetes.io/instance-type": "b2-7"}

    cluster.report(machine.node, machine.server, taints=["dedicated"], allocatable={"example.com/dongle": "1"})
    machine.reaches("CONFIGURED")
    assert cluster.node(machine.node)["spec"]["providerID"] == f"openstack:///{machine.server}"
    listed = {**MEASURED, "example.com/dongle": "1", "hugepages-2Mi": "1Gi"}
    assert provider.shard("get", machine.id)["allocatable"] == listed
    eventually("free slots to list what the Node has", lambda: free_slot(provider) == listed)
    cause = eventually("the finding", lambda: cause_of(provider, "node-differs"))
    assert "set `zone: nova`" in cause and "set `allocatable: {hugepages-2Mi: 0}`" in cause


@scenario("api")
def test_a_node_that_changes_later_is_noticed_and_a_new_disk_starts_from_the_estimate_again(stage):
    settings = "changing", "--reconcile-interval=3s", f"--state={stage.world.folder}/changing"
    provider = offering(stage, *settings, labels={"team": "batch"})
    machine, cluster, estimate = stage.machine(provider), stage.cluster, free_slot(provider)
    cluster.report(machine.node, machine.server, allocatable=SIZE)
    machine.join(cluster)
    cluster.kubectl("label", "node", machine.node, "team=web", "--overwrite")
    assert "team=web, where we list batch" in eventually("the finding", lambda: cause_of(provider, "node-differs"))
    cluster.kubectl("label", "node", machine.node, "team=batch", "--overwrite")
    eventually("the finding to go", lambda: provider.finding("node-differs") is None)

    for memory in ("6000Mi", "6500Mi"):
        cluster.report(machine.node, machine.server, allocatable={"memory": memory})
        eventually(f"{memory} to be listed",
                   lambda: provider.shard("get", machine.id)["allocatable"]["memory"] == memory)
    eventually("free slots to list the least", lambda: free_slot(provider)["memory"] == "6000Mi")

    provider.stop()
    provider = offering(stage, *settings, labels={"team": "batch"}, boot_volume={"size_gb": 50})
    eventually("free slots to list the estimate", lambda: free_slot(provider) == estimate)


@scenario("kubectl")
def test_a_label_that_no_kubelet_may_set_is_waited_for_with_the_cure(stage):
    role = "node-role.kubernetes.io/worker"
    machine = stage.machine(offering(stage, "role", labels={role: "batch"}))
    stage.cluster.report(machine.node, machine.server)
    machine.configure(stage.cluster)
    machine.waits_because(f"a kubelet may not give itself the label {role}, so give the provider a kubeconfig")
    assert role not in (machine.record / "join.yaml").read_text()
    stage.cluster.kubectl("label", "node", machine.node, f"{role}=batch")
    machine.reaches("CONFIGURED")


def start_minting(stage, name):
    return stage.world.start_provider(name, "--join-tokens=mint", f"--state={stage.world.folder}/{name}")


@scenario("api")
def test_a_minted_token_reaches_only_the_hook_and_goes_with_its_configure_even_after_a_kill(stage):
    machine, cluster = stage.machine(start_minting(stage, "minting")), stage.cluster
    machine.configure(cluster, blob="# no template\n")
    machine.waits_because("has registered")
    [token] = cluster.tokens_of(machine.id)
    life = calendar.timegm(time.strptime(token["expiration"], "%Y-%m-%dT%H:%M:%SZ")) - time.time()
    assert 10 * 60 < life <= 15 * 60
    public_key = subprocess.check_output("openssl x509 -in ca.crt -noout -pubkey | openssl pkey -pubin -outform der",
                                         shell=True, cwd=cluster.folder)
    discovery = yaml.safe_load((machine.record / "join.yaml").read_text())["discovery"]["bootstrapToken"]
    assert discovery.items() >= {"apiServerEndpoint": "api.test:6443",
                                 "token": f"{token['token-id']}.{token['token-secret']}",
                                 "caCertHashes": [f"sha256:{hashlib.sha256(public_key).hexdigest()}"]}.items()

    machine.provider.stop(signal.SIGKILL)
    seen = machine.provider.log()
    machine.provider = start_minting(stage, "minting")
    cluster.report(machine.node, machine.server)
    machine.reaches("CONFIGURED")
    assert cluster.tokens_of(machine.id) == [] and machine.kubeadm_calls() == ["join"]
    seen += machine.provider.log() + str(machine.describe()) + (machine.record / "join.env").read_text()
    stored = [path.read_bytes() for path in (stage.world.folder / "minting.redis").rglob("*") if path.is_file()]
    assert machine.id.encode() in b"".join(stored)
    assert token["token-secret"].encode() not in b"".join(stored) + seen.encode()
    machine.shell(f"! grep -r {token['token-secret']} /opt/bigfleet")


@scenario("api")
def test_a_cancelled_configure_loses_its_token_and_a_hook_that_prints_the_token_leaks_nothing(stage):
    machine, cluster = stage.machine(start_minting(stage, "cancelling")), stage.cluster
    machine.configure(cluster, blob='#!/bin/sh\nsed "s/^/got /" "$BIGFLEET_HOOK.token"\n')
    machine.waits_because("has registered")
    [token] = cluster.tokens_of(machine.id)
    evidence = machine.describe()["operations"][-1]["evidence"]["hook output"]
    assert "got [redacted]" in evidence and token["token-secret"] not in evidence
    machine.provider.admin("cancel", machine.id, "--yes", "--why=test", "--who=test")
    eventually("the token to go", lambda: cluster.tokens_of(machine.id) == [])


@scenario("api")
def test_the_right_to_mint_reaches_no_other_secret(stage):
    def refusal(*arguments):
        command = ["kubectl", f"--kubeconfig={stage.world.kubeconfigs}/main-api.yaml", "--namespace=kube-system",
                   f"--cache-dir={stage.cluster.folder}/cache", *arguments, "--dry-run=server"]
        return subprocess.run(command, text=True, capture_output=True).stderr

    for command in (["create", "secret", "generic", "other"], ["delete", "secret", "bigfleet-ovh-nodes"]):
        eventually("the policy to refuse it", lambda: "only bootstrap tokens" in refusal(*command))


@scenario("api")
def test_a_kubeconfigs_proxy_is_used_and_named_when_it_is_down(stage):
    def give(proxy_url):
        kubeconfig = yaml.safe_load(cluster.providers_kubeconfig)
        kubeconfig["clusters"][0]["cluster"]["proxy-url"] = proxy_url
        stage.world.give_kubeconfig("proxied", yaml.safe_dump(kubeconfig))

    machine, cluster = stage.machine(), stage.cluster
    # Bound and not listening, so that it refuses and no other scenario can take it.
    closed = stage.world.cleanup.enter_context(socket.socket())
    closed.bind(("127.0.0.1", 0))
    closed_port = closed.getsockname()[1]
    give(f"http://user:hunter2@127.0.0.1:{closed_port}")
    cluster.report(machine.node, machine.server)
    machine.configure(cluster, name="proxied")
    machine.waits_because("refused", f"through the proxy 127.0.0.1:{closed_port}")
    proxy = stage.world.cleanup.enter_context(proxy_to(cluster.port))
    give(f"http://user:hunter2@{proxy.address}")
    machine.reaches("CONFIGURED")
    assert proxy.requests[0].startswith(f"CONNECT 127.0.0.1:{cluster.port}")
    assert base64.b64encode(b"user:hunter2").decode() in proxy.requests[0]
    assert "hunter2" not in machine.provider.log() + str(machine.describe())


@scenario("api")
def test_https_proxy_is_used_unless_no_proxy_names_the_cluster(stage):
    with proxy_to(stage.cluster.port) as proxy:
        settings = "behind-proxy", f"--state={stage.world.folder}/behind-proxy"
        env = {"HTTPS_PROXY": f"http://{proxy.address}", "NO_PROXY": "example.com"}
        machine = stage.member(stage.world.start_provider(*settings, env=env))
        machine.provider.stop()
        assert proxy.requests

        proxy.requests.clear()
        machine.provider = stage.world.start_provider(*settings, env={**env, "NO_PROXY": "example.com, 127.0.0.0/8"})
        machine.drain()
        machine.reaches("IDLE")
        assert proxy.requests == []
