# make dist writes a krew manifest for each of these commands, with this spec and the archives' checksums.
commands:
  health: Check a control plane, and name what is wrong
  scale: Add or remove control-plane nodes safely
  rollout: Renew, restart, reboot or reconfigure nodes
  drain: Drain a node, handing pods' data over first
  etcd: Back up, restore and repair etcd
  lb: Keep the API load balancer in step
  upgrade: Upgrade Kubernetes while the API stays up
spec:
  description: |
    Part of kubectl-cp, which checks and changes Kubernetes control planes:
    kubeadm, Kubespray, KubeKey and Cluster API, with stacked or external etcd.
    It shows its plan, checks quorum before each step, and finishes the job
    when you run the same command after a crash.
  caveats: |
    krew links one command at a time. The others, which hints may name, are
    cp-health, cp-scale, cp-rollout, cp-drain, cp-etcd, cp-lb and cp-upgrade.
