# kubeadm's own startup probe keeps a working pod unready for 10 to 20 seconds.
spec:
  containers:
    - name: kube-apiserver
      startupProbe: {initialDelaySeconds: 0, periodSeconds: 1, failureThreshold: 240}
