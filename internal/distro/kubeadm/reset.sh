#!/bin/sh
# Three functions reset a host: move_stale_files, undo_join and remove_node. Each can be retried after a failure.
# $1 is the directory of the certificates. $2 is the data directory of a stacked etcd, and is empty for
# an external one, whose data must survive.
# $3 is true if the host stays a worker, so that its kubelet and its pods must run on.
set -e
pki=$1 data=$2 keep_node=$3
shift 3
state=/var/lib/kubectl-cp
manifests=/etc/kubernetes/manifests

# cri_socket names the runtime, since kubeadm fails on a host that has two. The answer is kept for
# a retry, which would find the kubelet's files gone.
cri_socket() {
	socket=$(cd /var/lib/kubelet 2>/dev/null && cat kubeadm-flags.env instance-config.yaml config.yaml 2>/dev/null |
		sed -n "s/.*\(container-runtime-endpoint=\|containerRuntimeEndpoint: *\)[\"']\?\([^\"' ][^\"' ]*\).*/\2/p" |
		head -n 1) || true
	[ -n "$socket" ] || socket=$(cat "$state/cri-socket" 2>/dev/null) || true
	for known in /var/run/containerd/containerd.sock /var/run/crio/crio.sock /var/run/cri-dockerd.sock; do
		if [ -z "$socket" ] && [ -S "$known" ]; then socket=unix://$known; fi
	done
	echo "$socket" | tee "$state/cri-socket"
}

# runs_on_host ignores the processes of tenants' pods, which have their own network.
runs_on_host() {
	grep -lsx "$1" /proc/[0-9]*/comm | while read -r comm; do
		if [ "$(readlink "${comm%/comm}/ns/net")" = "$(readlink /proc/self/ns/net)" ]; then echo "$comm"; fi
	done | grep -q .
}

# stop_node keeps the kubelet from starting the control plane's components again.
stop_node() {
	if ! $keep_node; then
		systemctl stop kubelet
		return
	fi
	rm -f "$manifests"/kube-apiserver.yaml "$manifests"/kube-controller-manager.yaml "$manifests"/kube-scheduler.yaml \
		"$manifests"/*kube-vip*
	if [ -n "$data" ]; then rm -f "$manifests/etcd.yaml"; fi
	# The first pause lets the kubelet notice, in case it is about to restart a component that has exited.
	for _ in $(seq 60); do
		sleep 2
		if ! runs_on_host kube-apiserver && { [ -z "$data" ] || ! runs_on_host etcd; }; then return; fi
	done
	echo "the kubelet has not stopped the control plane's pods; read journalctl -u kubelet" >&2
	exit 1
}

# delete_control_plane_files takes the place of kubeadm reset on a host that stays a worker.
delete_control_plane_files() {
	(cd /etc/kubernetes && rm -rf admin.conf super-admin.conf controller-manager.conf scheduler.conf kubectl-cp-stopped)
	(cd "$pki" && rm -rf ca.key sa.key sa.pub apiserver* front-proxy-* etcd)
	rm -f "$state/join" "$state/cri-socket"
}

reset_node() {
	(umask 077 && mkdir -p "$state")
	if $keep_node; then
		delete_control_plane_files
		return
	fi
	# With no kubeconfig, kubeadm does not spend a minute on asking the cluster about this node.
	rm -rf /etc/kubernetes/admin.conf /etc/kubernetes/kubectl-cp-stopped
	# That phase empties /var/lib/etcd even where etcd is not kubeadm's.
	kubeadm reset --force --skip-phases=remove-etcd-member --cert-dir "$pki" --cri-socket "$(cri_socket)" >&2
	# kubeadm only warns when it cannot remove containers.
	if grep -qsx kube-apiserver /proc/[0-9]*/comm; then
		echo "kube-apiserver still runs after kubeadm reset" >&2
		exit 1
	fi
	rm -f "$state/join" "$state/cri-socket"
}

# reset_keeping_own_files is for a spare host. kubeadm empties two directories in which the operator
# may have put what the host needs in order to join.
reset_keeping_own_files() {
	kept=$state/kept
	(umask 077 && mkdir -p "$kept")
	find "$manifests/" "$pki/" -type f 2>/dev/null | while IFS= read -r file; do
		case $file in
		*/etcd.yaml | */kube-apiserver.yaml | */kube-controller-manager.yaml | */kube-scheduler.yaml | *kube-vip*) ;;
		"$pki"/etcd/* | "$pki"/ca.* | "$pki"/sa.* | "$pki"/apiserver* | "$pki"/front-proxy-*) ;;
		*) mkdir -p "$kept${file%/*}" && cp -p "$file" "$kept$file" ;;
		esac
	done
	reset_node
	(cd "$kept" && find . -type f) | while IFS= read -r file; do
		mkdir -p "/${file%/*}"
		cp -p "$kept/$file" "/$file"
	done
	rm -rf "$kept"
}

move_stale_files() {
	backup_dir=$1
	(umask 077 && mkdir -p "$backup_dir")
	has_data=false
	if [ -n "$data" ] && [ -n "$(ls -A "$data" 2>/dev/null)" ]; then has_data=true; fi
	if $has_data && [ "$(stat -L -c %d "$data")" != "$(stat -c %d "$backup_dir")" ]; then
		needed=$(du -sk "$data/" | cut -f1) free=$(df -Pk "$backup_dir" | awk 'NR == 2 { print $4 }')
		if [ "$needed" -ge $((free / 2)) ]; then
			echo "$data holds $needed KiB, and $backup_dir has only $free KiB free; move or delete it yourself" >&2
			exit 1
		fi
	fi
	systemctl stop kubelet
	if $has_data; then
		mkdir -p "$backup_dir/etcd"
		find "$data/" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv {} "$backup_dir/etcd/" \;
	fi
	if [ -d /etc/kubernetes ]; then cp -a /etc/kubernetes "$backup_dir/"; fi
	if [ -d "$pki" ]; then mkdir -p "$backup_dir/pki" && cp -a "$pki/." "$backup_dir/pki/"; fi
	reset_keeping_own_files
}

undo_join() {
	undo=$1 inputs=$2
	stop_node
	reset_keeping_own_files
	if [ -n "$data" ]; then rm -rf "${data:?}/member"; fi
	if [ -f "$undo/written" ]; then
		while IFS= read -r file; do
			# A copy writes in place, as /etc/hosts needs where it is a mount.
			if [ -f "$undo/replaced$file" ]; then cp -p "$undo/replaced$file" "$file"; else rm -f "$file"; fi
		done <"$undo/written"
	fi
	rm -rf "$undo" "$inputs"
}

is_used_by_kubelet() {
	[ "$1" = /etc/kubernetes/kubelet.conf ] || grep -qsF -e "$1" /etc/kubernetes/kubelet.conf \
		/var/lib/kubelet/config.yaml /var/lib/kubelet/kubeadm-flags.env /etc/default/kubelet /etc/sysconfig/kubelet
}

# delete_secrets reads paths, and deletes the files that hold a key, other than under the directories $1.
delete_secrets() {
	while IFS= read -r file; do
		[ -f "$file" ] || continue
		if [ -n "$1" ] && echo "$1" | grep -qxF -e "${file%/*}"; then continue; fi
		if $keep_node && is_used_by_kubelet "$file"; then continue; fi
		if grep -qIE 'PRIVATE KEY|EncryptionConfig|client-key-data|certificateKey|^[ -]*token: ' "$file"; then
			rm -f "$(readlink -f "$file")" "$file"
		fi
	done
}

delete_data() {
	[ -n "$data" ] && [ -d "$data/member" ] || return 0
	if $keep_data; then
		# It stays on its own disk, which may be the only one with room for it.
		mv "$data/member" "$data/member.removed-$(date -u +%Y%m%dT%H%M%SZ)"
	else
		rm -rf "${data:?}/member"
	fi
}

remove_node() {
	keep_data=$1 timer_pattern=$2 in_use=$3 keep_dirs=$4
	stop_node
	cluster_timers "$timer_pattern" | cut -d' ' -f1 | uniq | xargs -r systemctl --quiet disable --now

	# Installers copy the administrator's kubeconfig into home directories.
	for copy in /root/.kube/config /home/*/.kube/config; do
		if cmp -s "$copy" /etc/kubernetes/admin.conf || cmp -s "$copy" /etc/kubernetes/super-admin.conf; then
			rm -f "$copy"
		fi
	done
	# Renewals and upgrades leave copies of this cluster's keys, and kubeadm's upgrade one of the data as well.
	find "$state" -mindepth 2 -name ca.crt 2>/dev/null | while IFS= read -r file; do
		backup=${file#"$state"/}
		if cmp -s "$file" "$pki/ca.crt"; then rm -rf "${state:?}/${backup%%/*}"; fi
	done
	rm -rf /etc/kubernetes/tmp "$state/renewal-backup" "$state/renewal-backup.id" "$state/renewal" "$state/operation.json"
	# A file in use may name others, as a webhook's kubeconfig names its key.
	echo "$in_use" | while IFS= read -r file; do
		if [ "$file" != "${file%/}" ]; then
			find "$file" -maxdepth 1 -type f 2>/dev/null || true
		elif [ -f "$file" ]; then
			grep -IE '^[ -]*(client-key|keyFile|clientKey|kubeConfigFile|kubeConfig):' "$file" |
				grep -oE '/[^"'"'"' ]+' || true
			echo "$file"
		fi
	done | delete_secrets "$keep_dirs"

	# The manifest that names the data directory goes with the reset, so the data goes first.
	delete_data
	reset_node
	find /etc/kubernetes/ "$pki/" -type f 2>/dev/null | delete_secrets "$keep_dirs"
	if [ -n "$data" ] && [ -d "$data" ]; then find "$data/" -mindepth 1 -maxdepth 1 ! -name lost+found; fi
}

