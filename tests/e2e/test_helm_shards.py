"""The chart's value `shards`, and the manual's examples for BigFleet's own chart."""

import json
import re
import subprocess

import pytest
import yaml
from chart import CHART, POOL, PRODUCTION, REAL, SHARDS, TWO_SHARDS, UNAUTHENTICATED, helm, render
from harness import ROOT

MANUAL = (ROOT / "docs/install.md").read_text().split("\n## Several shards\n")[1].split("\n## ")[0]
EXAMPLES = dict(re.findall(r"```yaml\n# (\S+)\n(.*?)```", MANUAL, re.S))
PODS = ["bigfleet-shard-0", "bigfleet-shard-1"]
A, B = {"name": "a", "port": 9001}, {"name": "b", "port": 9002}
OTHERS = {"ipBlock": {"cidr": "10.1.0.0/24"}}
CLOSED = {**UNAUTHENTICATED, "networkPolicy": {"enabled": True, "shards": []}}
SHARED_CERTIFICATE = {"tls": {**REAL["tls"], "checkShardId": False}}
REFUSED = {
    "one name twice": ({"shards": [A, {**B, "name": "a"}]}, ["Two shards are named a"]),
    "one port twice": ({"shards": [A, {**B, "port": 9001}]}, ["shard b has port 9001", "the shard a"]),
    **{f"the {name} port": ({"shards": [{**A, "port": port}]}, [f"ports.{name}"])
       for name, port in {"grpc": 9000, "metrics": 9090, "admin": 9091}.items()},
    **{f"the name of the {name} Service": ({"shards": [{**A, "name": name}]}, [f"Rename the shard {name}"])
       for name in ("metrics", "admin", "worker")},
    "a Service name of 64 characters": ({"shards": [A], "fullnameOverride": "x" * 62}, ["fullnameOverride", "by 1."]),
    "mutual TLS that checks ids": ({**REAL, "shards": [A]}, ["its own certificate", "tls.checkShardId"]),
    "two faults at once": ({"shards": [A, A]}, ["Two shards are named a", "has port 9001"]),
    "a name that no Service can have": ({"shards": [{**A, "name": "a=:1,b"}]}, ["schema", "name"]),
    "no port": ({"shards": [{"name": "a"}]}, ["schema", "port"]),
    "an empty list of peers": ({"shards": [{**A, "peers": []}]}, ["schema", "peers"]),
    "a misspelt field": ({"shards": [{**A, "peer": [SHARDS]}]}, ["schema", "peer"]),
    "a peer that admits everyone": (
        {**UNAUTHENTICATED, "shards": [A, {**B, "peers": [SHARDS, {"namespaceSelector": {}}]}]},
        ["of the shard b admits more than shards"]),
    "a shard that nothing admits": ({**CLOSED, "shards": [{**A, "peers": [SHARDS]}, B]}, ["shard b has no peers"]),
    "the flag": ({**UNAUTHENTICATED, "extraArgs": ["--shard=a=:9090"]}, ["sets --shard,", "set shards"]),
    "the variable": (
        {**UNAUTHENTICATED, "extraEnv": [{"name": "BIGFLEET_OVH_SHARD", "value": "a=:9090"}]}, ["sets --shard,"]),
}


def container_of(workload):
    [container] = workload["spec"]["template"]["spec"]["containers"]
    return container


def shard_flag(deployment):
    return next((it["value"] for it in container_of(deployment)["env"] if it["name"] == "BIGFLEET_OVH_SHARD"), None)


def port_behind(service, deployment):
    [port] = service["spec"]["ports"]
    assert service["spec"]["selector"] == deployment["spec"]["selector"]["matchLabels"]
    return {it["name"]: it["containerPort"] for it in container_of(deployment)["ports"]}[port["targetPort"]]


def peers_by_port(objects):
    return {rule["ports"][0]["port"]: rule["from"] for rule in objects["NetworkPolicy"]["spec"]["ingress"]}


@pytest.mark.parametrize("case", REFUSED)
def test_shards_that_cannot_work_or_are_unsafe_are_refused_with_the_reason(case):
    values, words = REFUSED[case]
    done = helm("template", CHART, values=values)
    assert done.returncode != 0 and all(word in done.stderr for word in words), done.stderr


def test_the_flag_keeps_the_order_of_the_shards_and_is_absent_with_none():
    assert shard_flag(render({"shards": [B, A]})["Deployment"]) == "b=:9002,a=:9001"
    assert shard_flag(render({})["Deployment"]) is None


def test_only_front_ends_get_the_ports_of_shards():
    objects = render({**POOL, **SHARED_CERTIFICATE, "shards": [A, B]}, *PRODUCTION)
    assert [port_behind(objects[f"Service-{name}"], objects["Deployment-api"]) for name in "ab"] == [9001, 9002]
    assert shard_flag(objects["Deployment-worker"]) is None
    assert [port["name"] for port in container_of(objects["Deployment-worker"])["ports"]] == ["metrics"]


def test_while_new_ports_roll_out_a_shard_reaches_its_own_port_on_an_old_pod():
    old = render({"shards": [A, B]})
    new = render({"shards": [{**B, "port": A["port"]}, {**A, "port": B["port"]}]})
    assert port_behind(new["Service-a"], old["Deployment"]) == A["port"]


def test_the_longest_name_that_fits_is_kept_whole():
    name = "n" * 41
    objects = render({"shards": [{**A, "name": name}]})
    assert len(objects[f"Service-{name}"]["metadata"]["name"]) == 63
    assert all(len(port["name"]) <= 15 for port in container_of(objects["Deployment"])["ports"])


def test_a_shards_port_admits_its_own_peers_or_else_those_of_the_main_port():
    peers = peers_by_port(render({**UNAUTHENTICATED, "shards": [{**A, "peers": [OTHERS]}, B]}))
    assert (peers[9000], peers[9001], peers[9002]) == ([SHARDS], [OTHERS], [SHARDS])


def test_a_shards_port_with_no_peers_is_closed_and_not_open_to_all():
    objects = render({**CLOSED, **SHARED_CERTIFICATE, "shards": [{**A, "peers": [OTHERS]}, B]})
    assert peers_by_port(objects).keys() == {9001, 9090}


@pytest.mark.parametrize("values, policy", [(UNAUTHENTICATED, "Local"), ({**REAL, **SHARED_CERTIFICATE}, None)])
def test_a_shards_service_is_exposed_as_the_main_service_is(values, policy):
    objects = render({**values, "service": {"type": "LoadBalancer", "annotations": {"inside": "yes", "ip": "1"}},
                      "shards": [{**A, "annotations": {"ip": "2"}}, B]})
    for name, ip in {"Service": "1", "Service-a": "2", "Service-b": "1"}.items():
        spec = objects[name]["spec"]
        assert (spec["type"], spec.get("externalTrafficPolicy")) == ("LoadBalancer", policy)
        assert objects[name]["metadata"]["annotations"] == {"inside": "yes", "ip": ip}


def test_the_chart_passes_lint_with_shards():
    done = helm("lint", "--strict", CHART, values={**UNAUTHENTICATED, **TWO_SHARDS})
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_manuals_one_address_takes_each_shard_to_a_port_that_admits_only_that_shard():
    objects = render({**REAL, **yaml.safe_load(EXAMPLES["ovh.yaml"])})
    shard = yaml.safe_load(EXAMPLES["bigfleet-values.yaml"])["shard"]
    listeners, peers = shard_flag(objects["Deployment"]).split(","), peers_by_port(objects)
    assert shard["replicas"] == len(listeners) and 9000 not in peers
    for pod in PODS:
        address = shard["provider"]["addr"].replace("$(POD_NAME)", pod)
        [service] = [it for it in objects.values() if it["kind"] == "Service"
                     and address == f"{it['metadata']['name']}.bigfleet.svc:{it['spec']['ports'][0]['port']}"]
        port = port_behind(service, objects["Deployment"])
        assert f"{pod}=:{port}" in listeners
        assert [it["podSelector"]["matchLabels"] for it in peers[port]] == [{"statefulset.kubernetes.io/pod-name": pod}]


def stateful_set(has_one_certificate):
    """As much of BigFleet's StatefulSet as the overlay touches, with or without its `shard.tls.secretName`."""
    container = {"name": "shard", "args": ["shard", "--id=$(POD_NAME)"],
                 "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    pod = {"containers": [container]}
    if has_one_certificate:
        container["args"] += ["--tls-cert=/tls/tls.crt", "--tls-key=/tls/tls.key", "--tls-ca=/tls/ca.crt"]
        container["volumeMounts"].append({"name": "tls", "mountPath": "/tls"})
        pod["volumes"] = [{"name": "tls", "secret": {"secretName": "one"}}]
    return {"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"template": {"spec": pod}},
            "metadata": {"name": "bigfleet-shard", "namespace": "bigfleet-system"}}


@pytest.mark.parametrize("has_one_certificate", [False, True])
def test_the_manuals_overlay_has_each_shard_read_its_own_secret(has_one_certificate, tmp_path):
    before = stateful_set(has_one_certificate)
    (tmp_path / "bigfleet.yaml").write_text(json.dumps(before))
    (tmp_path / "kustomization.yaml").write_text(EXAMPLES["kustomization.yaml"])
    after = yaml.safe_load(subprocess.check_output(["kubectl", "kustomize", tmp_path], timeout=120))

    container = container_of(after)
    secret_of_volume = {it["name"]: it["secret"]["secretName"] for it in after["spec"]["template"]["spec"]["volumes"]}
    secret_at = {it["mountPath"]: secret_of_volume[it["name"]] for it in container["volumeMounts"]
                 if it["name"] != "data"}
    for field in ("args", "volumeMounts"):
        assert all(it in container[field] for it in container_of(before)[field])
    for pod in PODS:
        # Of a flag that is given twice, Go takes the last.
        flags = dict(it.replace("$(POD_NAME)", pod).split("=") for it in container["args"][1:])
        for flag, key in {"--tls-cert": "tls.crt", "--tls-key": "tls.key", "--tls-ca": "ca.crt"}.items():
            folder, file = flags[flag].rsplit("/", 1)
            assert (secret_at[folder], file) == (f"{pod}-tls", key)
