#!/bin/sh
# Replaces the server $2 with $3 in the kubeconfig $1, and restarts the kubelet if $4 is true.
set -e
file=$(readlink -f "$1")
copy=$(mktemp "${file%/*}/.kubectl-cp.XXXXXX")
trap 'rm -f "$copy"' EXIT
OLD=$2 NEW=$3 awk '/^[ -]*server:/ {
	at = index($0, ENVIRON["OLD"])
	rest = substr($0, at + length(ENVIRON["OLD"]))
	if (at && rest ~ /^(["\047 \t\r]|$)/) $0 = substr($0, 1, at - 1) ENVIRON["NEW"] rest
} { print }' "$file" >"$copy"
chmod --reference="$file" "$copy"
chown -h --reference="$file" "$copy"
sync "$copy"
mv -f "$copy" "$file"
# The kubelet reads its kubeconfig only when it starts. Its pods run on.
if $4; then systemctl restart kubelet; fi
