apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-cp-rollout
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-cp-rollout
rules:
  # It reads CLUSTER-kubeconfig, CLUSTER-etcd, CLUSTER-apiserver-etcd-client and, on OpenStack, the
  # cloud's credentials. Each is full control of that cluster. RBAC has no patterns for names, so
  # this allows every Secret; where the Clusters are known, list theirs in resourceNames.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    verbs: [get, list, patch]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get, list, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets]
    verbs: [list, patch]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list, patch, delete]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinehealthchecks]
    verbs: [list]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackclusters]
    verbs: [get]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackmachines]
    verbs: [list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-cp-rollout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-rollout}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-rollout}
