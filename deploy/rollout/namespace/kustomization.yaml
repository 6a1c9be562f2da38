# The Clusters of one namespace, with no right outside it: kubectl apply -n NAMESPACE -k deploy/rollout/namespace
# Grant it each Cluster: kubectl cp-rollout -n NAMESPACE --print-rbac --service-account NAMESPACE/kubectl-cp-rollout
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
