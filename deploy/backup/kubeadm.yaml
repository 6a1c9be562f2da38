# Backs up a kubeadm cluster from one of its control-plane nodes. docs/backup.md says how to install it.
apiVersion: batch/v1
kind: CronJob
metadata: {name: kubectl-cp-backup, namespace: kube-system}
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
          serviceAccountName: kubectl-cp-backup
          restartPolicy: Never
          nodeSelector: {node-role.kubernetes.io/control-plane: ""}
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
          # The apiserver's manifest names etcd at 127.0.0.1. A backup then needs no pod network and no cluster DNS.
          hostNetwork: true
          dnsPolicy: Default
          enableServiceLinks: false
          containers:
            - name: backup
              image: localhost/kubectl-cp:dev
              imagePullPolicy: IfNotPresent
              command: [kubectl-cp_etcd, backup]
              args: [--host-root=/host, --to=$(TO), --encrypt-to=$(ENCRYPT_TO), --keep=28, --every=6h]
              envFrom:
                - secretRef: {name: kubectl-cp-backup}
              env:
                # These two are named, so that the pod does not start without them.
                - {name: TO, valueFrom: {secretKeyRef: {name: kubectl-cp-backup, key: TO}}}
                - {name: ENCRYPT_TO, valueFrom: {secretKeyRef: {name: kubectl-cp-backup, key: ENCRYPT_TO}}}
                - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
                - {name: GOMEMLIMIT, value: 150MiB}
              securityContext:
                # Only root may read the cluster's keys.
                runAsUser: 0
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL], add: [DAC_READ_SEARCH]}
                seccompProfile: {type: RuntimeDefault}
                seLinuxOptions: {type: spc_t}
              resources:
                requests: {cpu: 50m, memory: 64Mi}
                limits: {memory: 256Mi}
              # If the control plane reads files elsewhere, the job names them. Mount each at its path under /host.
              volumeMounts:
                - {name: etc, mountPath: /host/etc, readOnly: true}
                - {name: kubelet-config, mountPath: /host/var/lib/kubelet/config.yaml, readOnly: true}
                - {name: kubelet-flags, mountPath: /host/var/lib/kubelet/kubeadm-flags.env, readOnly: true}
          volumes:
            - {name: etc, hostPath: {path: /etc, type: Directory}}
            - {name: kubelet-config, hostPath: {path: /var/lib/kubelet/config.yaml, type: File}}
            - {name: kubelet-flags, hostPath: {path: /var/lib/kubelet/kubeadm-flags.env, type: File}}
---
# The job records its runs here, for cp-health. RBAC cannot limit a creation to a name, so the job does not create it.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: kubectl-cp-backup, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubectl-cp-backup, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: kubectl-cp-backup, namespace: kube-system}
rules:
  - {apiGroups: [""], resources: [configmaps], resourceNames: [kubeadm-config, kubelet-config], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [kubectl-cp-backup], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: kubectl-cp-backup, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kubectl-cp-backup}
subjects:
  - {kind: ServiceAccount, name: kubectl-cp-backup, namespace: kube-system}
