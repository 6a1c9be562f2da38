# What the guard needs to answer evictions, and for its certificate and leader election.
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubectl-cp-guard}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments, replicasets, statefulsets]
    verbs: [list, watch]
  # A custom resource can opt its pods in only if the guard may get it. Add a rule for any other kind.
  - apiGroups: [core.humio.com]
    resources: [humioclusters]
    verbs: [get]
  - apiGroups: [core.strimzi.io]
    resources: [strimzipodsets]
    verbs: [get]
  - apiGroups: [kafka.strimzi.io]
    resources: [kafkanodepools]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [kubectl-cp-guard]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubectl-cp-guard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-cp-guard}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-guard, namespace: kubectl-cp-guard}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kubectl-cp-guard]
    verbs: [get, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-guard}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-guard, namespace: kubectl-cp-guard}
