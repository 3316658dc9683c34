"""One machine with a real kubelet, and the pod that the shard would have bought it for."""

import json
import time

from harness import run, until

# Under emulation. The provider's own deadlines come first.
PATIENCE = 900
PODS = "/api/v1/namespaces/default/pods"


def timed(what, probe, seconds=PATIENCE):
    """Waits for `probe`, seldom enough to leave the processor to the guests, and says how long that took."""
    began = time.monotonic()
    found = until(what, lambda: probe() or time.sleep(2), seconds)
    print(f"{time.monotonic() - began:4.0f} s  {what}", flush=True)
    return found


class RealMachine:
    def __init__(self, lab, cluster, provider, machine):
        self.lab, self.cluster, self.provider, self.id = lab, cluster, provider, machine

    def listed(self):
        return self.provider.shard("get", self.id)

    def timeline(self):
        return run("describe", self.id, "--admin-addr", self.provider.admin_addr).stdout

    def waiting_for(self):
        return str(self.provider.describe(self.id)["operations"][-1]["position"]["waiting"])

    def shell(self, script):
        return self.lab.shell(self.provider.describe(self.id)["address"], script)

    def is_ready(self):
        node = self.cluster.node(self.id)
        conditions = node["status"].get("conditions", []) if node else []
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    def reaches(self, state):
        def arrived():
            now = self.provider.describe(self.id)["machine"]
            assert now["state"] != "FAILED", self.timeline()
            return now["state"] == state

        timed(f"{self.id} is {state}", arrived)

    def joins(self, blob, cluster="prod"):
        self.provider.shard("configure", self.id, f"--cluster={cluster}", "--blob-file=-", input=blob)
        self.reaches("CONFIGURED")

    def assert_host_key_is_its_own(self):
        server = self.provider.describe(self.id)["machine"]["server"]
        key = self.shell("cat /etc/ssh/ssh_host_ed25519_key.pub").split()[1]
        assert key not in (self.lab.guest(server) / "user-data").read_text()

    def selector(self):
        listed = self.listed()
        return {**listed["labels"], "topology.kubernetes.io/zone": listed["zone"],
                "node.kubernetes.io/instance-type": listed["instance_type"]}

    def assert_node_is_as_listed(self):
        node = self.cluster.node(self.id)
        assert node["spec"]["providerID"] == f"openstack:///{self.provider.describe(self.id)['machine']['server']}"
        assert node["metadata"]["labels"].items() >= self.selector().items()

    def deploy_pod_that_fills_it(self, allocatable, may_move=False):
        """A disruption budget protects it. Unless it may move, it selects on every label that we list."""
        requests = {name: amount for name, amount in allocatable.items() if name != "pods"}
        container = {"name": "main", "image": "lab.test/busybox:1", "imagePullPolicy": "Never",
                     "command": ["/bin/sh", "-c", "trap exit TERM; sleep 999999 & wait"],
                     "resources": {"requests": requests}}
        labels = {"machine": self.id}
        template = {"metadata": {"labels": labels},
                    "spec": {"nodeSelector": {} if may_move else self.selector(), "containers": [container]}}
        for kind, version, spec in [("Deployment", "apps/v1", {"template": template, "strategy": {"type": "Recreate"}}),
                                    ("PodDisruptionBudget", "policy/v1", {"minAvailable": 1})]:
            self.cluster.kubectl("apply", "--filename=-", input=json.dumps({
                "apiVersion": version, "kind": kind, "metadata": {"name": self.id},
                "spec": {"selector": {"matchLabels": labels}, **spec}}))

    def pods(self):
        return self.cluster.request("GET", f"{PODS}?labelSelector=machine={self.id}")["items"]

    def runs_its_pod(self, restarts=0):
        """Gives its address."""
        def address():
            for pod in self.pods():
                [container] = pod["status"].get("containerStatuses") or [{}]
                if container.get("ready") and container["restartCount"] >= restarts:
                    assert pod["spec"]["nodeName"] == self.id
                    return pod["status"].get("podIP")

        return timed(f"{self.id} runs its pod", address)

    def drains_once_its_budget_allows(self):
        self.provider.shard("drain", self.id, "--grace=30")
        timed(f"{self.id} names the budget", lambda: f"disruption budget {self.id} allows 0" in self.waiting_for())
        assert ["deletionTimestamp" in pod["metadata"] for pod in self.pods()] == [False]
        self.cluster.kubectl("delete", "poddisruptionbudget", self.id)
        self.reaches("IDLE")
        assert self.cluster.node(self.id) is None
