"""Unhealthy Nodes on a real API server, under the RBAC that we ship."""

from kube_cluster import PODS
from kube_machine import eventually
from kube_scenarios import scenario

NEEDS_SECOND_CLUSTER = True
QUICK = ["--time-scale=0.05", "--reconcile-interval=15s", "--unhealthy-after=1s", "--reboot-wait=2s"]


def reports(machine, words):
    eventually(words, lambda: words in (machine.provider.finding("node-unhealthy") or {}).get("cause", ""))


@scenario("api")
def test_a_broken_pod_network_is_rebooted_and_then_replaced_within_its_disruption_budget(stage):
    machine, cluster = stage.member(stage.world.start_provider("repairing", *QUICK)), stage.cluster
    protected = f"{machine.node}-db"
    cluster.add_budget(machine.node, protected, protected)
    cluster.run_pod(machine.node, "db", spec={"hostNetwork": True})
    pending = cluster.run_pod(machine.node, "web", phase="Pending")
    reports(machine, "may wait for an image")

    uid = cluster.request("GET", f"{PODS}/{pending}")["metadata"]["uid"]
    cluster.request("POST", "/api/v1/namespaces/default/events", {
        "metadata": {"name": pending}, "reason": "FailedCreatePodSandBox", "type": "Warning",
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": pending, "uid": uid}})
    machine.reaches("DRAINING")
    machine.waits_because(f"disruption budget {protected} allows 0")
    [view] = machine.provider.admin("clusters")["clusters"]
    assert [repair["stage"] for repair in view["repairs"]] == ["being replaced"]
    cluster.relent(protected)
    eventually("its id to be retired", machine.is_retired)
    deeds = [entry["action"] for entry in reversed(machine.provider.admin("audit"))]
    assert deeds == ["reboot-server", "repair", "delete-server"]
    assert not machine.has_server() and cluster.node(machine.node) is None


@scenario("api", "kubectl")
def test_a_dead_kubelet_is_seen_by_a_role_that_may_not_watch_and_from_the_node(stage):
    cluster = stage.world.second_cluster
    cluster.kubectl("patch", "clusterrole", "bigfleet-ovh", "--type=json",
                    '--patch=[{"op": "replace", "path": "/rules/0/verbs", "value": ["list", "get", "patch"]}]')
    machine = stage.machine(stage.world.start_provider(f"reporting-{stage.way}", *QUICK, "--repair=off"))
    machine.join(cluster)
    cluster.report(machine.node, machine.server, ready="Unknown")
    reports(machine, "Ready=Unknown (NodeStatusUnknown")
    pod = cluster.run_pod(machine.node, "web")
    [preview] = machine.provider.admin("retire", "--force", "--all", "--state=CONFIGURED", "--dry-run")
    assert preview["pods"] == {"names": [f"default/{pod}"]}
    cluster.report(machine.node, machine.server)
    eventually("the finding to go", lambda: not machine.provider.finding("node-unhealthy"))
