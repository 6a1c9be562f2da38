#!/bin/sh
# Joins this host, with the configuration in the directory $2. It leaves its exit status in a file, since
# kubeadm can outlive the run that started it, and nobody is then left to write to the operation's record.
set -e
operation=$1 inputs=$2 socket=$3
state=/var/lib/kubectl-cp
trap 'rm -rf "$inputs"' EXIT

run_kubeadm() {
	kubeadm "$@" >>"$state/join.log" 2>&1 &
	echo $! >"$inputs/pid"
	wait $! && return
	{ grep -E '\[ERROR|^error' "$state/join.log" || cat "$state/join.log"; } | tail -n 6 >&2
	echo "(the whole log is $state/join.log)" >&2
	exit 1
}

(umask 077 && mkdir -p "$state" && : >"$state/join.log")
echo "$socket" >"$state/cri-socket"
echo "$operation failed" >"$state/join"
date +%s >"$inputs/started"
# kubeadm join keeps a serving certificate that it finds, and has no way to add names to one.
if [ -f "$inputs/certificate.yaml" ]; then
	run_kubeadm init phase certs apiserver --config "$inputs/certificate.yaml"
fi
run_kubeadm join --config "$inputs/join.yaml"
systemctl --quiet enable kubelet || true
echo "$operation joined" >"$state/join"
