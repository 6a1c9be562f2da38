# Roles for whoever runs cp-health with a kubeconfig alone. Nothing here binds them. docs/rbac.md explains each right.

# What a verdict needs. Bind it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubectl-cp-health}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [nodes/proxy, services], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-info], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list]}
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingwebhookconfigurations
      - validatingwebhookconfigurations
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list]
  - {nonResourceURLs: [/readyz, /metrics, /debug/api_priority_and_fairness/dump_priority_levels], verbs: [get]}
---
# The rest of what a verdict needs. Bind it with a RoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubectl-cp-health, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config, kube-proxy], verbs: [get]}
---
# Optional: the checks of admission, tokens and encryption. RBAC cannot limit these to dry runs and metadata.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubectl-cp-health-probes}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [""], resources: [serviceaccounts/token], resourceNames: [default], verbs: [create]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [""], resources: [secrets, configmaps, events], verbs: [list]}
