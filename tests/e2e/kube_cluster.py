"""A control plane under the RBAC that we ship, with a stand-in for every node's kubelet."""

import http.client
import json
import threading
import time

from kube import ControlPlane

PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
CONTAINERS = [{"name": "main", "image": "none"}]
# A pod that is given this much grace uses it.
SLOW = 3600
CONDITIONS = {
    "True": {"reason": "KubeletReady"},
    "False": {"reason": "KubeletNotReady", "message": "cni plugin not initialized"},
    "Unknown": {"reason": "NodeStatusUnknown", "message": "Kubelet stopped posting node status."},
}


class Cluster(ControlPlane):
    """A pod's name is its node's, a dash, and a word."""

    def __init__(self, folder, admits_provider=True):
        super().__init__(folder, ["disruption", "serviceaccount-token"])
        self._admits_provider = admits_provider
        self.graces = {}  # of each pod that the stand-in ended
        self._dead, self._closing = set(), threading.Event()
        self._kubelets = threading.Thread(target=self._end_pods, daemon=True)

    def _start(self):
        super()._start()
        if self._admits_provider:
            self.providers_kubeconfig = self.admit_provider("provider", "node", "join-tokens")
        cluster = {"server": "https://api.test:6443", "certificate-authority-data": self._encoded("ca.crt")}
        self.request("POST", "/api/v1/namespaces/kube-public/configmaps", {
            "metadata": {"name": "cluster-info"},
            "data": {"kubeconfig": json.dumps({"clusters": [{"name": "", "cluster": cluster}]})}})
        labels = {"app": "agent"}
        self.request("POST", "/apis/apps/v1/namespaces/default/daemonsets", {
            "metadata": {"name": "agent"},
            "spec": {"selector": {"matchLabels": labels},
                     "template": {"metadata": {"labels": labels}, "spec": {"containers": CONTAINERS}}}})
        self._kubelets.start()

    def __exit__(self, *_):
        self._closing.set()
        if self._kubelets.is_alive():
            self._kubelets.join()
        super().__exit__()

    def _end_pods(self):
        while not self._closing.wait(0.5):
            try:
                for pod in self.request("GET", PODS)["items"]:
                    about = pod["metadata"]
                    is_ending = about.get("deletionGracePeriodSeconds", SLOW) < SLOW
                    if is_ending and pod["spec"]["nodeName"] not in self._dead:
                        self.graces[about["name"]] = about["deletionGracePeriodSeconds"]
                        self.request("DELETE", f"{PODS}/{about['name']}",
                                     {"gracePeriodSeconds": 0, "preconditions": {"uid": about["uid"]}})
            except (OSError, http.client.HTTPException, AssertionError):
                pass  # The API server is stopped, or the pod has been replaced.

    def is_cordoned(self, name):
        return self.node(name)["spec"].get("unschedulable", False)

    def report(self, name, server, ready="True", taints=(), labels=None, **more_status):
        """Registers the Node if need be. "Unknown" is what the node controller says of a dead kubelet."""
        (self._dead.add if ready == "Unknown" else self._dead.discard)(name)
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        status = {"nodeInfo": {"systemUUID": server}, **more_status,
                  "conditions": [{"type": "Ready", "status": ready, "lastHeartbeatTime": now, **CONDITIONS[ready]}]}
        if not self.request("PATCH", f"/api/v1/nodes/{name}/status", {"status": status}):
            self.request("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})
        # The API server taints a new Node as not ready, and no controller here lifts that.
        taints = [{"key": key, "effect": "NoSchedule"} for key in taints]
        self.request("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})

    def run_pod(self, node, word, owner="ReplicaSet", phase="Running", spec=None, namespace="default", **metadata):
        name = f"{node}-{word}"
        if owner:
            metadata["ownerReferences"] = [
                {"apiVersion": "apps/v1", "kind": owner, "name": word, "uid": word, "controller": True}]
        pods = PODS.replace("default", namespace)
        self.request("POST", pods, {"metadata": {"name": name, "labels": {"pod": name}, **metadata},
                                    "spec": {"nodeName": node, "containers": CONTAINERS, **(spec or {})}})
        status = {"phase": phase, "conditions": [{"type": "Ready", "status": "True"}]}
        self.request("PATCH", f"{pods}/{name}/status", {"status": status})
        return name

    def pods(self, node):
        """The word of each pod on that node, and whether it is terminating."""
        pods = self.request("GET", f"{PODS}?fieldSelector=spec.nodeName={node}")["items"]
        return {pod["metadata"]["name"].removeprefix(f"{node}-"): "deletionTimestamp" in pod["metadata"]
                for pod in pods}

    def run_protected_pod(self, node, word):
        """It has a disruption budget of its own name, which allows nothing."""
        pod = f"{node}-{word}"
        self.add_budget(node, pod, pod)
        return self.run_pod(node, word)

    def add_budget(self, node, pod, name):
        self.request("POST", BUDGETS, {"metadata": {"name": name, "labels": {"node": node}},
                                       "spec": {"minAvailable": 1, "selector": {"matchLabels": {"pod": pod}}}})

    def relent(self, pod):
        self.request("PATCH", f"{BUDGETS}/{pod}", {"spec": {"minAvailable": 0}})

    def forget(self, node):
        """Removes the Node, with its pods and their budgets."""
        for word in self.pods(node):
            self.request("DELETE", f"{PODS}/{node}-{word}?gracePeriodSeconds=0")
        self.request("DELETE", f"{BUDGETS}?labelSelector=node={node}")
        self.request("DELETE", f"/api/v1/nodes/{node}")
        self._dead.discard(node)
