# Backs up one Cluster API cluster from its management cluster. docs/backup.md says how to install it:
#   sed s/MY-CLUSTER/prod/g capi.yaml | kubectl apply -n NAMESPACE -f -
apiVersion: batch/v1
kind: CronJob
metadata: {name: backup-MY-CLUSTER}
spec:
  # Change --every along with this.
  schedule: "43 */6 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 7200
      backoffLimit: 1
      template:
        spec:
          serviceAccountName: backup-MY-CLUSTER
          restartPolicy: Never
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: backup
              image: localhost/kubectl-cp:dev
              imagePullPolicy: IfNotPresent
              command: [kubectl-cp_etcd, backup]
              args: [--capi-cluster=MY-CLUSTER, --to=$(TO), --encrypt-to=$(ENCRYPT_TO), --keep=28, --every=6h]
              envFrom:
                - secretRef: {name: backup-MY-CLUSTER}
              env:
                # These two are named, so that the pod does not start without them.
                - {name: TO, valueFrom: {secretKeyRef: {name: backup-MY-CLUSTER, key: TO}}}
                - {name: ENCRYPT_TO, valueFrom: {secretKeyRef: {name: backup-MY-CLUSTER, key: ENCRYPT_TO}}}
                - {name: GOMEMLIMIT, value: 150MiB}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              resources:
                requests: {cpu: 50m, memory: 64Mi}
                limits: {memory: 256Mi}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: backup-MY-CLUSTER}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: backup-MY-CLUSTER}
# It writes nothing in the management cluster, and reads no other Cluster's Secrets.
rules:
  - {apiGroups: [cluster.x-k8s.io], resources: [clusters], resourceNames: [MY-CLUSTER], verbs: [get]}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list]}
  - {apiGroups: [controlplane.cluster.x-k8s.io], resources: [kubeadmcontrolplanes], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubectl-cp-MY-CLUSTER], verbs: [get]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [MY-CLUSTER-kubeconfig, MY-CLUSTER-etcd, MY-CLUSTER-apiserver-etcd-client]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: backup-MY-CLUSTER}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: backup-MY-CLUSTER}
subjects:
  - {kind: ServiceAccount, name: backup-MY-CLUSTER}
