#!/bin/sh
# Prints one part of what a bundle takes from a host, as records of KIND, NAME and CONTENT, each ended by NUL.
# It changes nothing, and opens no key, kubeconfig or encryption configuration.
part=$1 root=$2 lines=$3 bytes=$4

record() {
	printf '%s\0%s\0' "$1" "$2"
	tr -d '\0'
	printf '\0'
}

# A command is given up on, so that those after it still run. It would outlive our connection otherwise.
limited() { timeout -k 1 5 "$@"; }

file() {
	[ -f "$2" ] || return 0
	if [ "$(wc -c <"$2")" -lt "$bytes" ]; then
		record "$1" "$3" <"$2"
	else
		echo "it is too large" | record missing "$3"
	fi
}

files() {
	for manifest in "$root"/etc/kubernetes/manifests/* "$root"/var/lib/rancher/rke2/agent/pod-manifests/*; do
		file manifest "$manifest" "$manifest"
	done
	for manifest in "$root"/etc/kubernetes/kubectl-cp-stopped/*; do
		file manifest "$manifest" "stopped-${manifest##*/}"
	done
	file yaml "$root/var/lib/kubelet/config.yaml" kubelet.yaml
	file env "$root/var/lib/kubelet/kubeadm-flags.env" kubeadm-flags.env
	limited systemctl show etcd.service -p EnvironmentFiles 2>/dev/null | while IFS='=' read -r _ value; do
		file env "$root${value% (*}" "${value% (*}"
	done
}

# The kubelet keeps a file for each start of a container. They are there whether or not anything runs now.
logs() {
	for container in etcd kube-apiserver kube-controller-manager kube-scheduler kube-vip haproxy keepalived; do
		name=$container.log
		# shellcheck disable=SC2012 # The kubelet chooses these names, and only ls sorts them by time.
		ls -t "$root"/var/log/pods/kube-system_"$container"-*/*/*.log \
			"$root"/var/log/pods/openshift-"$container"_*/"$container"/*.log 2>/dev/null | head -n 2 |
			while IFS= read -r log; do
				tail -n "$lines" "$log" | tail -c "$bytes" | record log "$name"
				name=$container.previous.log
			done
	done
}

journals() {
	if ! command -v journalctl >/dev/null; then
		echo "it has no journalctl" | record missing "the journal"
		return
	fi
	for unit in kubelet etcd containerd crio keepalived haproxy k3s rke2-server k0scontroller; do
		journal "$unit" --unit "$unit"
	done
	journal kernel --dmesg --priority warning
}

journal() {
	name=$1
	shift
	[ -z "$root" ] || set -- --root "$root" "$@"
	if text=$(limited journalctl --quiet --no-pager --utc -o short-iso-precise -n "$lines" "$@" 2>/dev/null); then
		[ -z "$text" ] || printf '%s\n' "$text" | tail -c "$bytes" | record log "journal-$name.log"
	else
		echo "journalctl failed, or took too long" | record missing "the $name journal"
	fi
}

show() {
	command -v "$1" >/dev/null || return 0
	echo "\$ $*"
	limited "$@" 2>&1 </dev/null | head -n 200
	echo
}

state() {
	{
		show uname -a
		show grep PRETTY_NAME "$root/etc/os-release"
		for program in kubelet containerd crio etcd k3s rke2; do show "$program" --version; done
		show kubeadm version -o short
		show k0s version
	} | record text versions.txt
	{
		show date -u
		show uptime
		show free -m
		show df -hl -x tmpfs -x overlay
		show ip -brief address
		show ls -lA "$root/etc/kubernetes/manifests"
		show systemctl --no-pager --failed
	} | record text state.txt
	show crictl ps -a | record text containers.txt
}

case $part in
files) files ;;
logs) logs ;;
journals) journals ;;
state) state ;;
esac
exit 0
