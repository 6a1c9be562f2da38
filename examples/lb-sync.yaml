# Keeps HAProxy's pool in sync with the control plane of the cluster that it runs in. Put your
# balancers in --lb-host, and first give it an SSH key for them:
#   kubectl create secret generic kubectl-cp-lb -n kube-system --from-file id_ed25519 --from-file known_hosts
apiVersion: apps/v1
kind: Deployment
metadata: {name: kubectl-cp-lb, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-cp-lb}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-cp-lb}
    spec:
      serviceAccountName: kubectl-cp-lb
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: ssh
          secret: {secretName: kubectl-cp-lb, defaultMode: 0440}
      containers:
        - name: sync
          image: localhost/kubectl-cp:dev
          imagePullPolicy: IfNotPresent
          command: [kubectl-cp_lb, sync, --watch, --yes]
          args: ["--lb-host=root@192.0.2.10"]
          volumeMounts:
            - {name: ssh, mountPath: /home/.ssh}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 256Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubectl-cp-lb, namespace: kube-system}
---
# nodes/proxy is how it asks each apiserver's /readyz. It also reaches every kubelet.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: kubectl-cp-lb}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubectl-cp-lb}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kubectl-cp-lb}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-lb, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubectl-cp-lb, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubectl-cp], verbs: [update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubectl-cp-lb, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-lb}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-lb, namespace: kube-system}
