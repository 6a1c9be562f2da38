apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubectl-cp-lb-my-cluster
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: kubectl-cp-lb, app.kubernetes.io/instance: my-cluster}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kubectl-cp-lb, app.kubernetes.io/instance: my-cluster}
    spec:
      serviceAccountName: kubectl-cp-lb-my-cluster
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sync
          image: localhost/kubectl-cp:dev
          imagePullPolicy: IfNotPresent
          command: [kubectl-cp_lb]
          args: [sync, --watch, --yes, --capi-cluster=my-cluster]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources:
            requests: {cpu: 20m, memory: 32Mi}
            limits: {memory: 256Mi}
