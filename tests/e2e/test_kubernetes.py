"""Readiness and drains, against a real API server: by a kubeconfig ("api"), and by kubectl on the node.

Scenarios get machines in this order, so the longest come first, and those that delete theirs come last.
"""

import signal
import uuid

from harness import run
from kube_cluster import PODS
from kube_machine import TOKEN, eventually
from kube_scenarios import WAYS, blocked_drain, scenario

# One scenario stops it.
NEEDS_SECOND_CLUSTER = True


def switch_off(stage, machine):
    stage.lab.nova("POST", f"/servers/{machine.server}/action", {"os-stop": None})
    eventually("the server to stop",
               lambda: stage.lab.nova("GET", f"/servers/{machine.server}")["server"]["status"] == "SHUTOFF")
    stage.cluster.report(machine.node, machine.server, "Unknown")


@scenario("both")
def test_a_server_outlasts_an_api_server_that_is_away_and_then_serves_another_cluster(stage):
    machines = stage.each_way(lambda way: stage.machine(stage.world.patient, way))
    cluster = stage.world.second_cluster
    for machine in machines:
        cluster.report(machine.node, machine.server)
        cluster.run_pod(machine.node, "web")

    for call, state in (lambda it: it.configure(cluster), "CONFIGURED"), (lambda it: it.drain(), "IDLE"):
        cluster.stop_api_server()
        for machine in machines:
            call(machine)
        for machine in machines:
            machine.waits_because("refused")
        cluster.start_api_server()
        for machine in machines:
            machine.reaches(state)

    for machine in machines:
        assert cluster.pods(machine.node) == {} and cluster.node(machine.node) is None
        machine.join(stage.cluster)


@scenario("api")
def test_a_dead_server_is_drained_without_it_and_is_reset_before_it_joins_again(stage):
    machine = stage.member()
    stage.cluster.run_pod(machine.node, "web")
    switch_off(stage, machine)
    machine.drain(grace=2)
    machine.reaches("IDLE")
    assert stage.cluster.pods(machine.node) == {"web": True}
    assert "went on without the reset hook" in machine.history()

    machine.join(stage.cluster)
    assert machine.kubeadm_calls() == ["join", "reset", "join"]
    assert not stage.cluster.is_cordoned(machine.node)


@scenario(*WAYS)
def test_a_node_that_is_never_ready_fails_with_evidence_and_is_deleted_only_once_it_runs_no_pods(stage):
    machine, cluster = stage.machine(stage.world.short_configure), stage.cluster
    cluster.report(machine.node, machine.server, "False")
    pod = cluster.run_protected_pod(machine.node, "db")
    machine.configure(cluster)
    error = machine.reaches("FAILED")["last_error"]
    assert "node-not-ready" in error and "cni plugin not initialized" in error

    machine.waits_because(f"disruption budget {pod}")
    assert machine.has_server() and cluster.pods(machine.node) == {"db": False}
    described = run("describe", machine.id, "--admin-addr", machine.provider.admin_addr).stdout
    for evidence in ("Ready=False (KubeletNotReady", "kubelet: network plugin is not ready",
                     "default via 198.51.100.1", "There are two default routes"):
        assert evidence in described

    cluster.relent(pod)
    eventually("its id to be retired", machine.is_retired)
    assert not machine.has_server() and cluster.pods(machine.node) == {} and cluster.node(machine.node) is None


@scenario(*WAYS)
def test_a_budget_that_never_relents_fails_the_drain_and_only_a_person_can_force_it(stage):
    machine = stage.member(stage.world.short_drain)
    pod = blocked_drain(stage.cluster, machine)
    error = machine.reaches("FAILED")["last_error"]
    assert "drain-blocked" in error and f"disruption budget {pod}" in error
    machine.waits_because("kept until a person decides")
    assert machine.has_server() and stage.cluster.pods(machine.node) == {"db": False}

    machine.provider.admin("retire", machine.id, "--force", "--yes", "--why=test", "--who=test")
    eventually("its id to be retired", machine.is_retired)
    assert not machine.has_server() and stage.cluster.node(machine.node) is None


@scenario("both")
def test_a_drain_is_finished_by_the_successor_of_a_killed_worker(stage):
    settings = "mortal", f"--state={stage.world.folder}/mortal"
    provider = stage.world.start_provider(*settings)
    machines = stage.each_way(lambda way: stage.member(provider, way))
    pods = [blocked_drain(stage.cluster, machine) for machine in machines]
    provider.stop(signal.SIGKILL)

    successor = stage.world.start_provider(*settings)
    for machine, pod in zip(machines, pods):
        machine.provider = successor
        assert machine.is_in("DRAINING") and stage.cluster.pods(machine.node) == {"db": False}
        stage.cluster.relent(pod)
    for machine in machines:
        machine.reaches("IDLE")
        assert stage.cluster.pods(machine.node) == {} and machine.kubeadm_calls() == ["join", "reset"]


@scenario("kubectl")
def test_a_server_that_shuts_us_out_fails_its_drain_and_is_kept(stage):
    machine = stage.member(stage.world.short_drain)
    machine.shell(": >/etc/lab/authorized_keys")
    machine.drain()
    assert "ssh-denied" in machine.reaches("FAILED")["last_error"]
    machine.waits_because("kept until a person decides")
    machine.provider.admin("retire", machine.id, "--force", "--yes", "--why=test", "--who=test")
    eventually("its id to be retired", machine.is_retired)
    assert not machine.has_server()


@scenario("kubectl")
def test_a_stopped_server_is_started_for_its_drain_and_its_dead_kubelet_does_not_block_it(stage):
    machine = stage.member()
    stage.cluster.run_pod(machine.node, "web")
    switch_off(stage, machine)
    machine.drain(grace=2)
    machine.reaches("IDLE")
    assert stage.cluster.pods(machine.node) == {"web": True}


@scenario(*WAYS)
def test_a_drain_names_the_budget_that_blocks_it_and_ends_when_that_relents(stage):
    machine = stage.member()
    pod = blocked_drain(stage.cluster, machine)
    stage.cluster.relent(pod)
    machine.reaches("IDLE")
    assert stage.cluster.pods(machine.node) == {}


@scenario(*WAYS)
def test_a_drain_ends_when_someone_else_has_emptied_the_node(stage):
    machine = stage.member()
    pod = blocked_drain(stage.cluster, machine)
    stage.cluster.request("DELETE", f"{PODS}/{pod}")
    machine.reaches("IDLE")


@scenario(*WAYS)
def test_configure_waits_past_a_stale_node_and_a_late_one_and_says_why(stage):
    machine, cluster = stage.machine(), stage.cluster
    cluster.report(machine.node, str(uuid.uuid4()))
    machine.configure(cluster)
    machine.waits_because(f"Node {machine.node} is another server's")
    cluster.request("DELETE", f"/api/v1/nodes/{machine.node}")
    machine.waits_because(f"no Node named {machine.node} has registered")
    cluster.report(machine.node, machine.server, "False")
    machine.waits_because("is not Ready", "cni plugin not initialized")
    cluster.report(machine.node, machine.server)
    machine.reaches("CONFIGURED")
    assert machine.describe()["node"] == machine.node and machine.kubeadm_calls() == ["join"]


@scenario(*WAYS)
def test_the_hooks_learn_their_machine_and_take_a_server_out_of_a_cluster_and_in_again(stage):
    machine, cluster = stage.member(), stage.cluster
    machine.drain()
    machine.reaches("IDLE")
    assert cluster.node(machine.node) is None
    for verb in ("join", "reset"):
        assert set((machine.record / f"{verb}.env").read_text().splitlines()) >= {
            f"BIGFLEET_MACHINE_ID={machine.id}", f"BIGFLEET_SERVER_ID={machine.server}", "BIGFLEET_FLAVOR=b2-7",
            "BIGFLEET_ZONE=GRA11"}
    assert f"leaving cluster main-{stage.way}" in str(machine.describe())

    machine.join(cluster)
    assert machine.kubeadm_calls() == ["join", "reset", "join"] and not cluster.is_cordoned(machine.node)
    assert TOKEN not in machine.provider.log() + str(machine.describe())
    machine.shell(f"! grep -r {TOKEN} /opt/bigfleet")


@scenario("api")
def test_a_kubeconfig_is_picked_up_and_read_again_without_a_restart(stage):
    machine, cluster = stage.machine(), stage.cluster
    machine.configure(cluster, name="late")
    machine.waits_because("kubectl get", "Forbidden")
    cluster.report(machine.node, machine.server)
    stage.world.give_kubeconfig("late", cluster.kubeconfig({"token": "revoked"}))
    machine.waits_because("401")
    stage.world.give_kubeconfig("late", cluster.providers_kubeconfig)
    machine.reaches("CONFIGURED")


@scenario(*WAYS)
def test_a_node_with_a_domain_and_no_reset_hook_is_drained_uncordoned_and_at_last_removed(stage):
    machine, cluster = stage.machine(), stage.cluster
    machine.node += ".novalocal"
    machine.shell(f"rm /opt/bigfleet/bootstrap.reset; echo {machine.address} {machine.node} {machine.id} >/etc/hosts")
    machine.join(cluster)
    assert machine.describe()["node"] == machine.node
    cluster.run_pod(machine.node, "web")
    machine.drain()
    machine.reaches("IDLE")
    assert cluster.is_cordoned(machine.node) and cluster.pods(machine.node) == {}

    machine.join(cluster)
    assert not cluster.is_cordoned(machine.node)

    machine.drain()
    machine.reaches("IDLE")
    machine.provider.shard("delete", machine.id)
    machine.reaches("SPECULATIVE")
    assert cluster.node(machine.node) is None and not machine.has_server()


@scenario("api")
def test_the_node_of_a_server_that_was_deleted_behind_our_back_is_removed(stage):
    machine = stage.member(stage.world.short_drain)
    stage.lab.nova("DELETE", f"/servers/{machine.server}")
    eventually("its id to be retired", machine.is_retired)
    assert stage.cluster.node(machine.node) is None


@scenario("api")
def test_a_server_that_never_joined_is_deleted(stage):
    machine = stage.machine()
    machine.configure(stage.cluster, can_join=False)
    assert "the token has expired" in machine.reaches("FAILED")["last_error"]
    eventually("its id to be retired", machine.is_retired)
    assert not machine.has_server()


@scenario("kubectl")
def test_a_failed_server_that_cannot_be_drained_is_kept_while_it_runs_a_kubelet(stage):
    machine = stage.machine()
    pid = machine.shell("cp /bin/sleep /tmp/kubelet; /tmp/kubelet infinity </dev/null >/dev/null 2>&1 & echo $!")
    machine.configure(stage.cluster, can_join=False)
    machine.reaches("FAILED")
    machine.waits_because("it may run pods, and cannot be drained")
    assert machine.has_server()
    machine.shell(f"kill {pid}")
    eventually("its id to be retired", machine.is_retired)
    assert not machine.has_server()


@scenario("kubectl")
def test_deleting_a_server_that_has_left_its_cluster_reports_no_node_left_behind(stage):
    machine = stage.member()
    machine.drain()
    machine.reaches("IDLE")
    machine.provider.shard("delete", machine.id)
    machine.reaches("SPECULATIVE")
    assert stage.cluster.node(machine.node) is None and "left its Node" not in machine.history()
