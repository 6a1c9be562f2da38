#!/bin/sh
# Joins this host, with the JoinConfiguration on standard input. The outcome is left in a file,
# since whoever started the join may be gone when it ends.
set -e
operation=$1 size=$2
state=/var/lib/kubectl-cp
config=/run/kubectl-cp-join.yaml
trap 'rm -f "$config"' EXIT
(umask 077 && mkdir -p "$state" && cat >"$config")
[ "$(wc -c <"$config")" -eq "$size" ]
echo "$operation failed" >"$state/join"
if ! (umask 077 && : >"$state/join.log") || ! kubeadm join --config "$config" >"$state/join.log" 2>&1; then
	{ grep -E '\[ERROR|^error' "$state/join.log" || cat "$state/join.log"; } | tail -n 6 >&2
	echo "(the whole log is $state/join.log)" >&2
	exit 1
fi
systemctl --quiet enable kubelet || true
echo "$operation joined" >"$state/join"
