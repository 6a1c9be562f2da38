apiVersion: kubekey.kubesphere.io/v1
kind: Config
spec: {}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
---
apiVersion: kubekey.kubesphere.io/v1
kind: Inventory
x-login: &login {user: ops, port: 2222, password: 1e3}
spec:
  vars:
    kubectl-cp: {lb: haproxy, lb-host: [lb1, lb2]}
    registry: {password: hunter2}
    connector: {private_key_content: "PRIVATE KEY hunter2"}
  hosts:
    cp1:
      connector: {<<: *login, port: 22}
    cp2:
      connector: *login
    cp3:
    metrics: {connector: {type: prometheus, host: "http://metrics:9090"}}
  groups:
    kube_control_plane:
      hosts: &all [cp1, cp2, cp3]
      vars: {connector: {user: admin}}
    etcd:
      hosts: *all
    kube_worker: {hosts: [localhost]}
---
