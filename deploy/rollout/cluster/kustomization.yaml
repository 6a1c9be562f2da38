apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubectl-cp-rollout
resources: [namespace.yaml, ../base]
patches:
  - target: {kind: CronJob}
    patch: |
      - {op: add, path: /spec/jobTemplate/spec/template/spec/containers/0/args/-, value: --all-namespaces}
  - target: {kind: Role}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: ClusterRole}
  - target: {kind: RoleBinding}
    options: {allowKindChange: true}
    patch: |
      - {op: replace, path: /kind, value: ClusterRoleBinding}
      - {op: replace, path: /roleRef/kind, value: ClusterRole}
      - {op: add, path: /subjects/0/namespace, value: kubectl-cp-rollout}
