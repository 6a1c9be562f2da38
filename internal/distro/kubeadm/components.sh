#!/bin/sh
# Functions that the scripts on a host's components share.
# shellcheck disable=SC2034 # The scripts that follow this one use the variables.
manifests=/etc/kubernetes/manifests
stopped=/etc/kubernetes/kubectl-cp-stopped
units=/etc/systemd/system

fail() {
	echo "$*" >&2
	exit 1
}

# pids_of prints the IDs of the processes of the program $1 that have the argument $2, if that is given. One in
# another network namespace is a tenant's pod. For the name of a service it prints the ID of its main process.
pids_of() {
	case $1 in *.service)
		systemctl show "$1" -p MainPID --value | grep -vx 0 || true
		return
		;;
	esac
	# The kernel keeps 15 characters of a program's name.
	grep -lsx "$(printf %.15s "$1")" /proc/[0-9]*/comm | while read -r comm; do
		process=${comm%/comm}
		# shellcheck disable=SC3013 # Every shell that a host may have supports "test -ef".
		[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
		if [ -z "$2" ] || grep -qszxF -e "$2" "$process/cmdline"; then echo "${process#/proc/}"; fi
	done
}

# restart ends the processes that pids_of finds, which the kubelet or systemd then starts again.
restart() {
	case $1 in
	*.service) systemctl restart --no-block "$1" ;;
	*) for pid in $(pids_of "$@"); do kill -TERM "$pid" 2>/dev/null || true; done ;;
	esac
}

now() { cut -d. -f1 /proc/uptime; }

# within runs the command $2 until it succeeds, for at most $1 seconds.
within() {
	deadline=$(($(now) + $1))
	until "$2" || [ "$(now)" -ge "$deadline" ]; do sleep 0.2; done
}

# The kubelet lets a pod wait for 10 to 15 seconds if it finds another of that name that has yet to end. So a manifest
# is taken away until this holds, and only then replaced.
# shellcheck disable=SC2154 # The script that follows sets the component.
pod_is_gone() { ! ls -d /var/lib/kubelet/pods/*/containers/"$component" >/dev/null 2>&1; }

require_kubelet() {
	case $1 in *.service) return ;; esac
	systemctl --quiet is-active kubelet || fail "its kubelet does not run, and would not start $1 again"
}

# at_boot has systemd run the command $2 when the host next boots, until cancel_at_boot is called for the name $1.
# Nothing is to happen before then, so systemd need not be reloaded.
at_boot() {
	mkdir -p "$units/multi-user.target.wants"
	printf '[Unit]\nDescription=%s\n\n[Service]\nExecStart=%s\n' "$1" "$2" >"$units/$1.service"
	ln -sf "../$1.service" "$units/multi-user.target.wants/"
	sync "$units/$1.service" "$units/multi-user.target.wants"
}
cancel_at_boot() { rm -f "$units/multi-user.target.wants/$1.service" "$units/$1.service"; }
