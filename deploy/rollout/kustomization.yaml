# Every Cluster, in every namespace. For one namespace, use the folder namespace.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [cluster]
