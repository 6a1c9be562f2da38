apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-cp-rollout
  labels: {pod-security.kubernetes.io/enforce: restricted}
