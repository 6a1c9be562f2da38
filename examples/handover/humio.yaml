# Evicts a Humio/LogScale node's data before its pod goes. It has run only against a fake.
# For a HumioCluster named logscale, with all its node pools:
#   kubectl annotate secret logscale-admin-token kubectl-cp/handover=humio
#   kubectl annotate humiocluster logscale kubectl-cp/handover=humio
apiVersion: v1
kind: ConfigMap
metadata:
  name: humio
data:
  policy.yaml: |
    apiVersion: kubectl-cp/v1
    kind: HandoverPolicy
    humio:
      port: 8080
      # Write http if the cluster has TLS off.
      scheme: https
      token: {secret: logscale-admin-token, key: token}
---
# For the guard; kubectl cp-drain uses your own rights.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubectl-cp-humio
rules:
  - apiGroups: [core.humio.com]
    resources: [humioclusters]
    verbs: [get, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [logscale-admin-token]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubectl-cp-humio
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-humio}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-guard, namespace: kubectl-cp-guard}
