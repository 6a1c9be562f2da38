# Keeps the Octavia load balancer of one Cluster API Provider OpenStack cluster in sync with its control plane.
# Replace the names of the Cluster (my-cluster), its OpenStackCluster (my-infra) and its credentials (my-cloud-config):
#   kubectl kustomize deploy/lb-sync | sed 's/my-cluster/prod/; s/my-infra/prod/; s/my-cloud-config/prod-cloud/' |
#     kubectl apply -n NAMESPACE -f -
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [deployment.yaml, rbac.yaml]
