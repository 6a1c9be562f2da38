# The Clusters of one namespace, with no right outside it: kubectl apply -n NAMESPACE -k deploy/rollout/namespace
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
