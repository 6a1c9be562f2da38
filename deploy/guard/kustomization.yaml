apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [guard.yaml, rbac.yaml, handover.yaml, webhook.yaml]
