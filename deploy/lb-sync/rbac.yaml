apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubectl-cp-lb-my-cluster
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-cp-lb-my-cluster
rules:
  - apiGroups: [cluster.x-k8s.io]
    resources: [clusters]
    resourceNames: [my-cluster]
    verbs: [get]
  - apiGroups: [cluster.x-k8s.io]
    resources: [machines]
    verbs: [list]
  - apiGroups: [controlplane.cluster.x-k8s.io]
    resources: [kubeadmcontrolplanes]
    verbs: [get]
  - apiGroups: [infrastructure.cluster.x-k8s.io]
    resources: [openstackclusters]
    resourceNames: [my-infra]
    # Restoring the chosen monitor records it on this object.
    verbs: [get, patch]
  # The kubeconfig is for each apiserver's /readyz. It gets none of etcd's keys.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [my-cluster-kubeconfig, my-cloud-config]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kubectl-cp-my-cluster]
    verbs: [get, update, delete]
  # RBAC cannot limit a creation to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-cp-lb-my-cluster
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-lb-my-cluster}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-lb-my-cluster}
