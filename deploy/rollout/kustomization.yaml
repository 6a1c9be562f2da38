# One job for all namespaces. It changes only the Clusters that kubectl cp-rollout --print-rbac has granted it.
# For a job that sees one namespace only, use the directory namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster]
