apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-cp-rollout
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-cp-rollout
# These only read. The Secrets, the lock and the writes are granted for each Cluster:
#   kubectl cp-rollout CLUSTER --print-rbac | kubectl apply -f -
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters, machinedeployments]
    verbs: [get, list]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines, machinesets, machinehealthchecks]
    verbs: [list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get, list]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackclusters, openstackmachines, openstackclusteridentities]
    verbs: [get]
  # An OpenStackClusterIdentity selects the namespaces that may use it by their labels.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-cp-rollout
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-rollout}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-rollout}
