# For a cluster that has a file in --kubeconfig-dir. make-kubeconfig prints that file.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bigfleet-ovh
rules:
  # To find a Node whose name gained a domain, watch its health, label it, cordon it, and remove it.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, get, patch, delete]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To tell a broken pod network from a pod that waits for its image.
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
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
  name: bigfleet-ovh
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bigfleet-ovh}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: bigfleet-ovh-nodes}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: bigfleet-ovh-nodes
  namespace: kube-system
---
# The provider runs outside this cluster, so its token is a lasting one. Delete the Secret to revoke it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: bigfleet-ovh-nodes
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: bigfleet-ovh-nodes
