#!/bin/sh
# Acts on the host's apiserver processes, and prints a line for each: its ID, and how far it has shut down.
# $1 is "list", "terminate" or "kill". A process is skipped if it has the argument $2, or, where $3
# is given, if its ID is not among those in $3.
action=$1 spared=$2 only=$3

# An apiserver logs the stages of its shutdown at -v=1 and above. Its container's ID names its log.
stage() {
	container=$(grep -soE '[0-9a-f]{64}' "$1/cgroup" | tail -n 1)
	log=$(tail -q -c 4000000 /var/log/containers/kube-apiserver-*-"$container".log 2>/dev/null |
		grep -a 'genericapiserver\.go:[0-9]*[]"\\].*\[graceful-termination]') || true
	if grep -qszE '^--audit-(log-path|webhook-config-file)' "$1/cmdline" &&
		grep -qsz '^--audit-policy-file' "$1/cmdline"; then
		last='audit backend shutdown completed'
	elif grep -qszE '^--?v=[1-9]' "$1/cmdline"; then
		# Unlike the line above, this one depends on the verbosity with which the process started.
		last=InFlightRequestsDrained
	else
		echo unknown
		return
	fi
	case $log in
	*"$last"*) echo drained ;;
	*ShutdownInitiated*) echo draining ;;
	*) echo unknown ;;
	esac
}

# A second SIGTERM ends an apiserver at once, so each process gets only one, however often this runs.
terminate() {
	sent=/run/kubectl-cp-terminated
	identity="${1#/proc/} $(cut -d ' ' -f 22 "$1/stat")" || return 0
	if grep -qsxF "$identity" "$sent"; then return; fi
	echo "$identity" >>"$sent"
	kill -TERM "${1#/proc/}" 2>/dev/null || true
}

grep -lsx kube-apiserver /proc/[0-9]*/comm | while read -r comm; do
	process=${comm%/comm}
	id=${process#/proc/}
	# An apiserver in another network namespace is a tenant's pod.
	[ "$(readlink "$process/ns/net")" = "$(readlink /proc/self/ns/net)" ] || continue
	case ${only:-" $id "} in *" $id "*) ;; *) continue ;; esac
	if [ -n "$spared" ] && grep -qszxF -e "$spared" "$process/cmdline"; then continue; fi
	case $action in
	terminate) terminate "$process" ;;
	kill) kill -KILL "$id" 2>/dev/null || true ;;
	esac
	echo "$id $(stage "$process")"
done
