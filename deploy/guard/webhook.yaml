# The guard fills in caBundle.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: kubectl-cp-guard}
webhooks:
  # While no replica answers, evictions get past this, and the guard's standing budgets stop those of opted-in pods.
  - name: evictions.guard.kubectl-cp.invalid
    failurePolicy: Ignore
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kubectl-cp-guard]}
        - {key: kubectl-cp/guard, operator: NotIn, values: [required]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
    clientConfig:
      service: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
  # In a namespace labelled kubectl-cp/guard=required every eviction fails instead.
  - name: required.guard.kubectl-cp.invalid
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kubectl-cp-guard]}
        - {key: kubectl-cp/guard, operator: In, values: [required]}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction]}
    clientConfig:
      service: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
    admissionReviewVersions: [v1]
    sideEffects: NoneOnDryRun
    timeoutSeconds: 5
