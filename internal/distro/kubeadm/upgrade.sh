#!/bin/sh
# Runs the new kubeadm in the directory $1 with the arguments after $2, and its configuration from standard input.
# $2 is the operator's directory of patches, if any. Those for the pods are in the new manifests already.
set -e
dir=$1 patches=$2
shift 2
(umask 077 && cat >"$dir/upgrade.yaml" && mkdir -p "$dir/patches")
if [ -n "$patches" ]; then
	[ -d "$patches" ] || { echo "$patches is not a directory" >&2; exit 1; }
	find "$patches/" -maxdepth 1 \( -name 'corednsdeployment*' -o -name 'kubeletconfiguration*' \) \
		-exec cp -L {} "$dir/patches/" \;
fi
status=0
"$dir/bin/kubeadm" "$@" --config "$dir/upgrade.yaml" >"$dir/last.log" 2>&1 </dev/null || status=$?
cat "$dir/last.log" >>"$dir/kubeadm.log"
[ $status -ne 0 ] || exit 0
cause=$(sed -n '/Some fatal errors occurred\|^error/,$p' "$dir/last.log" |
	grep -v -e '^\[preflight]' -e '^To see the stack') ||
	cause=$(tail -n 6 "$dir/last.log")
echo "$cause" | head -n 6 >&2
echo "(the whole log is $dir/kubeadm.log)" >&2
exit 1
