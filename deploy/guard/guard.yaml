apiVersion: v1
kind: Namespace
metadata:
  name: kubectl-cp-guard
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
# The guard keeps its certificate here. Made empty, so that it needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
---
apiVersion: v1
kind: Service
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
spec:
  selector: {app.kubernetes.io/name: kubectl-cp-guard}
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-cp-guard}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: kubectl-cp-guard, namespace: kubectl-cp-guard}
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-cp-guard}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-cp-guard}
    spec:
      serviceAccountName: kubectl-cp-guard
      priorityClassName: system-cluster-critical
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: kubectl-cp-guard}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: guard
          image: localhost/kubectl-cp:dev
          imagePullPolicy: IfNotPresent
          command: [kubectl-cp_drain, guard]
          # A private GKE cluster lets its control plane reach only this port and 443 on a pod.
          args: ["--listen=:10250", --drain-deadline=15m]
          env:
            - {name: GOMEMLIMIT, value: 400MiB}
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: metrics, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 512Mi}
