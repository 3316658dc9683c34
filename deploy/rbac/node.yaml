# For a cluster that is reached by kubectl on each node, with the kubelet's own credentials.
# The Node authorizer already lets a kubelet read, label and cordon its Node, and list and evict its pods.
#
# Apply this only where the NodeRestriction admission plugin is on, as it is under kubeadm.
# Without it, any node could delete any Node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bigfleet-ovh-node
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [delete]
  # For --readiness=hook: kubectl drain checks that a DaemonSet exists before it skips its pod.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  # Only to name the budget that blocks a drain.
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  # To see that a drained Node's volumes have been detached.
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bigfleet-ovh-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bigfleet-ovh-node}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:nodes"}
