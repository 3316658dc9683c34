"""What a drain does with each kind of pod and volume. Both routes must do the same."""

from kube_cluster import BUDGETS, PODS, SLOW
from kube_machine import eventually
from kube_scenarios import WAYS, blocked_drain, scenario

ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"


def grace_of(seconds):
    return {"terminationGracePeriodSeconds": seconds}


@scenario("api")
def test_a_volume_that_never_detaches_does_not_fail_the_drain(stage):
    machine = stage.member(stage.world.start_provider("hasty", "--drain-timeout=2m"))
    stage.cluster.report(machine.node, machine.server, volumesAttached=[{"name": "cinder-1", "devicePath": ""}])
    machine.drain()
    machine.reaches("IDLE")
    assert "without waiting any longer for its volumes: volumes are still attached: cinder-1" in machine.history()


@scenario(*WAYS)
def test_each_pod_gets_the_shorter_grace_and_daemons_mirrors_and_other_nodes_are_left_alone(stage):
    machine, cluster = stage.member(), stage.cluster
    brief = cluster.run_pod(machine.node, "brief", spec=grace_of(5))
    long = cluster.run_pod(machine.node, "long", spec=grace_of(900))
    bare = cluster.run_pod(machine.node, "bare", owner=None)
    ending = cluster.run_pod(machine.node, "ending", spec=grace_of(SLOW))
    cluster.request("DELETE", f"{PODS}/{ending}")
    cluster.run_pod(machine.node, "agent", owner="DaemonSet")
    cluster.run_pod(machine.node, "static", owner=None, annotations={"kubernetes.io/config.mirror": "hash"})
    cluster.run_pod(f"{machine.node}x", "web")
    machine.drain(grace=600)
    machine.reaches("IDLE")
    assert [cluster.graces[pod] for pod in (brief, long, bare, ending)] == [5, 600, 30, 600]
    assert cluster.pods(machine.node) == {"agent": False, "static": False}
    assert cluster.pods(f"{machine.node}x") == {"web": False}
    cluster.forget(f"{machine.node}x")


@scenario(*WAYS)
def test_no_pod_gets_less_than_a_second(stage):
    machine = stage.member()
    web = stage.cluster.run_pod(machine.node, "hurried")
    machine.drain(grace=0)
    machine.reaches("IDLE")
    assert stage.cluster.graces[web] == 1


@scenario(*WAYS)
def test_a_pod_that_tolerates_the_cordon_is_evicted_once_and_its_return_holds_nothing_up(stage):
    machine, cluster = stage.member(), stage.cluster
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    cluster.run_pod(machine.node, "first", spec=tolerant)
    protected = blocked_drain(cluster, machine)
    assert cluster.pods(machine.node) == {"db": False}

    cluster.run_pod(machine.node, "again", spec=tolerant)
    # The scheduler had chosen this Node just before the cordon.
    cluster.run_pod(machine.node, "late")
    eventually("the late pod to be evicted", lambda: "late" not in cluster.pods(machine.node))
    cluster.relent(protected)
    machine.reaches("IDLE")
    assert cluster.pods(machine.node) == {"again": False}


@scenario(*WAYS)
def test_a_lifted_cordon_is_set_again_and_a_pod_that_landed_meanwhile_is_evicted_even_if_it_tolerates_one(stage):
    machine, cluster = stage.member(), stage.cluster
    protected = blocked_drain(cluster, machine)
    cluster.run_pod(machine.node, "landed", spec={"tolerations": [{"operator": "Exists"}]})
    cluster.kubectl("uncordon", machine.node)
    eventually("the new pod to be evicted", lambda: "landed" not in cluster.pods(machine.node))
    assert cluster.is_cordoned(machine.node)
    cluster.relent(protected)
    machine.reaches("IDLE")
    assert "someone lifted its Node's cordon" in machine.history()


@scenario(*WAYS)
def test_an_eviction_that_is_refused_for_the_pods_sake_is_waited_out_with_its_cause(stage):
    machine, cluster, namespace = stage.member(), stage.cluster, f"leaving-{stage.way}"
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    doomed = cluster.run_pod(machine.node, "doomed", namespace=namespace)
    cluster.request("DELETE", f"/api/v1/namespaces/{namespace}")
    twice = cluster.run_protected_pod(machine.node, "twice")
    cluster.add_budget(machine.node, twice, f"{twice}-too")
    machine.drain()
    machine.waits_because(f"{namespace}/{doomed} (its namespace is being deleted",
                          f"more than one disruption budget can be evicted; keep one of {twice}, {twice}-too")
    assert machine.describe()["operations"][-1]["position"]["waiting"]["code"] == "drain-blocked"

    cluster.request("DELETE", f"{BUDGETS}?labelSelector=node={machine.node}")
    cluster.request("DELETE", f"/api/v1/namespaces/{namespace}/pods/{doomed}?gracePeriodSeconds=0")
    machine.reaches("IDLE")


@scenario(*WAYS)
def test_the_kubelet_stays_until_the_nodes_volumes_have_been_detached(stage):
    machine, cluster = stage.member(), stage.cluster
    for node in (machine.node, f"{machine.node}x"):
        cluster.request("POST", ATTACHMENTS, {"metadata": {"name": node}, "spec": {
            "attacher": "cinder.csi.openstack.org", "nodeName": node,
            "source": {"persistentVolumeName": f"pv-{node}"}}})
    machine.drain()
    machine.waits_because(f"volumes are still attached: pv-{machine.node}")
    assert machine.kubeadm_calls() == ["join"]
    cluster.request("DELETE", f"{ATTACHMENTS}/{machine.node}")
    machine.reaches("IDLE")
    assert "went on without" not in machine.history()
    cluster.request("DELETE", f"{ATTACHMENTS}/{machine.node}x")
