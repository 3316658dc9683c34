# For --join-tokens=mint, on top of provider.yaml.
#
# This is a strong right: whoever has the provider's kubeconfig can then join any machine to the cluster as a node.
# RBAC cannot limit a right to one type of Secret, so the policy at the end does.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bigfleet-ovh-join-tokens, namespace: kube-system}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bigfleet-ovh-join-tokens, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bigfleet-ovh-join-tokens}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: bigfleet-ovh-nodes}
---
# The API server's address and CA, as kubeadm publishes them for nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: bigfleet-ovh-join-tokens, namespace: kube-public}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [cluster-info]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: bigfleet-ovh-join-tokens, namespace: kube-public}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: bigfleet-ovh-join-tokens}
subjects:
  - {kind: ServiceAccount, namespace: kube-system, name: bigfleet-ovh-nodes}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: bigfleet-ovh-join-tokens}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [secrets], operations: [CREATE, DELETE]}
  matchConditions:
    - name: is-the-provider
      expression: request.userInfo.username == 'system:serviceaccount:kube-system:bigfleet-ovh-nodes'
  validations:
    - expression: "(object != null ? object : oldObject).type == 'bootstrap.kubernetes.io/token'"
      message: bigfleet-ovh may create and delete only bootstrap tokens
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: bigfleet-ovh-join-tokens}
spec:
  policyName: bigfleet-ovh-join-tokens
  validationActions: [Deny]
