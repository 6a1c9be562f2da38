#!/bin/sh
# Sets aside what makes this host a control-plane node, and resets it. $2 is the data folder of a
# stacked etcd, and empty for an external one, whose data must survive.
set -e
aside=$1 data=$2
systemctl stop kubelet
(umask 077 && mkdir -p "$aside")
if [ -n "$data" ] && [ -n "$(ls -A "$data" 2>/dev/null)" ]; then
	mkdir -p "$aside/etcd"
	find "$data" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv {} "$aside/etcd/" \;
fi
if [ -d /etc/kubernetes ]; then cp -a /etc/kubernetes "$aside/"; fi
# With no kubeconfig, kubeadm does not spend a minute on asking the cluster about this node.
rm -rf /etc/kubernetes/admin.conf /etc/kubernetes/kubectl-cp-stopped
# That phase empties /var/lib/etcd even where etcd is not kubeadm's.
kubeadm reset --force --skip-phases=remove-etcd-member >&2
# kubeadm only warns when it cannot remove containers.
if grep -qsx kube-apiserver /proc/[0-9]*/comm; then
	echo "kube-apiserver still runs after kubeadm reset" >&2
	exit 1
fi
rm -f /var/lib/kubectl-cp/join
