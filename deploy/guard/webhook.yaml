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
  # A workload that opted in while no replica answers would have no standing budget, so opting in fails instead.
  # Every other write passes without a call.
  - name: opt-in.guard.kubectl-cp.invalid
    failurePolicy: Fail
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kubectl-cp-guard]}
    rules:
      - apiGroups: [apps]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [deployments, statefulsets, replicasets]
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      - apiGroups: [core.humio.com, core.strimzi.io, kafka.strimzi.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [humioclusters, strimzipodsets, kafkanodepools]
    matchConditions:
      - name: is-not-a-deployments-replicaset
        expression: request.kind.kind != 'ReplicaSet' || !has(object.metadata.ownerReferences)
      - name: opts-in-and-had-not
        expression: >-
          [object, oldObject].map(o, o != null && (
            has(o.metadata.annotations) && 'kubectl-cp/handover' in o.metadata.annotations ||
            request.kind.group == 'apps' && has(o.spec.template.metadata) &&
              has(o.spec.template.metadata.annotations) &&
              'kubectl-cp/handover' in o.spec.template.metadata.annotations
          )) == [true, false]
    clientConfig:
      service: {name: kubectl-cp-guard, namespace: kubectl-cp-guard, path: /opt-in}
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 5
