#!/bin/sh
# Prints the manifests that the kubeadm at $1 makes of the configuration on standard input, each after a line of
# dashes. $2 is "etcd" if that is stacked. It changes nothing but a temporary directory.
set -e
kubeadm=$1 etcd=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cat >"$work/config.yaml"
render() {
	KUBEADM_INIT_DRYRUN_DIR=$work/manifests "$kubeadm" init phase "$@" --dry-run --config "$work/config.yaml" \
		>/dev/null 2>"$work/errors" && return
	grep -v '^[IW][0-9]\{4\} ' "$work/errors" | head -n 3 >&2
	exit 1
}
mkdir "$work/manifests"
render control-plane all
if [ "$etcd" = etcd ]; then render etcd local; fi
"$kubeadm" version -o short
for manifest in "$work"/manifests/*.yaml; do
	echo ---
	cat "$manifest"
done
