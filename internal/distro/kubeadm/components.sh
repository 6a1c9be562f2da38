#!/bin/sh
# Functions that the scripts on static pods share.
manifests=/etc/kubernetes/manifests
stopped=/etc/kubernetes/kubectl-cp-stopped

# pids_of prints the IDs of a component's processes. One in another network namespace is a tenant's pod.
pids_of() {
	# The kernel keeps 15 characters of a program's name.
	grep -lsx "$(printf %.15s "$1")" /proc/[0-9]*/comm | while read -r comm; do
		process=${comm%/comm}
		# shellcheck disable=SC3013 # Every shell that a host may have supports "test -ef".
		if [ "$process/ns/net" -ef /proc/self/ns/net ]; then echo "${process#/proc/}"; fi
	done
}

fail() {
	echo "$*" >&2
	exit 1
}
