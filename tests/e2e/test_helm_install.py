"""The chart against a real API server."""

import json
import re

import pytest
from chart import CHART, POOL, PRODUCTION, REAL, TWO_SHARDS, UNAUTHENTICATED, helm, render
from kube import ControlPlane

NAME = "ovh-bigfleet-ovhcloud"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as plane:
        # They stand in for the Prometheus operator's, and check no field.
        for kind in ("ServiceMonitor", "PrometheusRule"):
            plural, schema = f"{kind.lower()}s", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            plane.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", {
                "metadata": {"name": f"{plural}.monitoring.coreos.com"},
                "spec": {"group": "monitoring.coreos.com", "scope": "Namespaced",
                         "names": {"kind": kind, "plural": plural},
                         "versions": [{"name": "v1", "served": True, "storage": True,
                                       "schema": {"openAPIV3Schema": schema}}]}})
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield plane


class Release:
    """In a namespace of its own, which admits only what the restricted Pod Security Standard does."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace, "labels": labels}})

    def helm(self, *arguments, values=None):
        return helm("--namespace", self.namespace, *arguments, values=values, kubeconfig=self.cluster.admin_kubeconfig)

    def install(self, values, *arguments, chart=CHART):
        done = self.helm("upgrade", "--install", "ovh", chart, *arguments, values=values)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def kubectl(self, *arguments, **more):
        return self.cluster.kubectl("--namespace", self.namespace, *arguments, **more)

    def get(self, path):
        return self.cluster.request("GET", f"/api/v1/namespaces/{self.namespace}/{path}")

    def keeps_its_claim(self):
        claim = self.get(f"persistentvolumeclaims/{NAME}-state")
        return claim and "deletionTimestamp" not in claim["metadata"]

    def pods_behind(self, service):
        selector = ",".join(map("=".join, self.get(f"services/{service}")["spec"]["selector"].items()))
        return [pod["metadata"]["name"] for pod in self.get(f"pods?labelSelector={selector}")["items"]]

    def create_pods(self):
        """One for each Deployment, under its name."""
        for deployment in json.loads(self.kubectl("get", "deployments", "--output=json"))["items"]:
            pod = deployment["spec"]["template"]
            pod["metadata"]["name"] = deployment["metadata"]["name"]
            assert self.cluster.request("POST", f"/api/v1/namespaces/{self.namespace}/pods", pod)

    def check_every_field(self, values, *arguments):
        objects = {"apiVersion": "v1", "kind": "List", "items": list(render(values, *arguments).values())}
        self.kubectl("create", "--dry-run=server", "--validate=strict", "--filename=-", input=json.dumps(objects))


def go_chart(folder):
    """The names, selector and claim that the Go provider's chart makes."""
    labels = {"app.kubernetes.io/name": "bigfleet-ovhcloud", "app.kubernetes.io/instance": "ovh"}
    container = {"name": "ovhcloud", "image": "go", "args": ["--addr=:9000"],
                 "envFrom": [{"secretRef": {"name": "openstack"}}]}
    objects = [
        ("apps/v1", "Deployment", NAME, {
            "replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}}}),
        ("v1", "Service", NAME, {"selector": labels, "ports": [{"name": "grpc", "port": 9000}]}),
        ("v1", "PersistentVolumeClaim", f"{NAME}-state", {
            "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
    ]
    (folder / "templates").mkdir()
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: bigfleet-ovhcloud, version: 0.1.0}")
    for version, kind, name, spec in objects:
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}
        (folder / f"templates/{kind}.yaml").write_text(json.dumps(body))
    return folder


def test_simple_mode_installs_and_its_volume_outlives_the_release(cluster):
    release = Release(cluster, "simple")
    release.check_every_field(REAL)
    assert "WARNING" not in release.install(REAL)
    release.create_pods()
    assert release.pods_behind(NAME) == release.pods_behind(f"{NAME}-metrics") == [NAME]
    assert release.helm("uninstall", "ovh").returncode == 0
    assert release.keeps_its_claim()


def test_with_no_mutual_tls_it_installs_behind_its_policy_and_says_what_that_rests_on(cluster):
    values = {**UNAUTHENTICATED, "service": {"type": "NodePort"}}
    release = Release(cluster, "unauthenticated")
    release.check_every_field(values)
    notes = release.install(values)
    assert "WARNING" in notes and "NetworkPolicy" in notes
    assert release.kubectl("get", "networkpolicies", "--output=name").split()


def test_production_mode_installs_with_every_option_and_shards_reach_only_front_ends(cluster):
    values = {**POOL, "admin": {"secretName": "admin"}, "offerings": {"content": "[]"},
              "worker": {"autoscaling": {"enabled": True}},
              "networkPolicy": {"operators": [{"podSelector": {}}], "egress": [{"ports": [{"port": 443}]}]}}
    release = Release(cluster, "production")
    release.check_every_field(values, *PRODUCTION)
    notes = release.install(values, *PRODUCTION)
    assert all(words in notes for words in ("bigfleet-ovh page", "port-forward", f"{NAME}-metrics"))
    assert "WARNING" not in notes
    release.create_pods()
    finding_a_pod = re.search(r"pod=\$\(kubectl (.*) \| head", notes)[1]
    assert release.kubectl(*finding_a_pod.split()).split() == [f"pod/{NAME}-api"]
    assert release.pods_behind(f"{NAME}-metrics") == [f"{NAME}-api"]
    assert release.pods_behind(NAME) == release.pods_behind(f"{NAME}-admin") == [f"{NAME}-api"]
    assert release.pods_behind(f"{NAME}-worker") == [f"{NAME}-worker"]
    kinds = "poddisruptionbudgets,horizontalpodautoscalers,networkpolicies,servicemonitors,prometheusrules"
    assert len(release.kubectl("get", kinds, "--output=name").split()) == 6


def test_each_shard_gets_a_service_of_front_ends_and_the_notes_give_its_address(cluster):
    values = {**POOL, **UNAUTHENTICATED, **TWO_SHARDS, "service": {"type": "NodePort"},
              "tls": {"enabled": False, "mtls": False}}
    release = Release(cluster, "shards")
    release.check_every_field(values, *PRODUCTION)
    notes = release.install(values, *PRODUCTION)
    release.create_pods()
    assert f"{NAME}-$(POD_NAME).shards.svc:9000" in notes and "Shards dial" not in notes
    for shard in ("bigfleet-shard-0", "bigfleet-shard-1"):
        assert release.pods_behind(f"{NAME}-{shard}") == [f"{NAME}-api"]
        assert f"{shard}: {NAME}-{shard}.shards.svc:9000" in notes


def test_an_upgrade_from_the_go_providers_chart_keeps_the_address_and_never_deletes_the_volume(cluster, tmp_path):
    release = Release(cluster, "upgrade")
    release.install({}, chart=go_chart(tmp_path))
    address = release.get(f"services/{NAME}")["spec"]["clusterIP"]

    refused = release.helm("upgrade", "ovh", CHART, *PRODUCTION, values=POOL)
    assert refused.returncode != 0 and "would delete the state" in refused.stderr
    release.install(REAL)
    containers = json.loads(release.kubectl("get", f"deploy/{NAME}", "--output=json"))["spec"]["template"]["spec"]
    assert [it["args"] for it in containers["containers"]] == [["--role=all"]]
    release.install(POOL, *PRODUCTION)
    assert release.keeps_its_claim() and release.get(f"services/{NAME}")["spec"]["clusterIP"] == address
