#!/bin/sh
# Functions on a host's etcd data and control plane. Each can be run again after a failure or a power cut.
# $1 is the member's data directory, and is empty if the host has no member. $2 is its --wal-dir, if it has one.
# $3 is its first peer URL.
#
# New data waits in member.staged-ID. It takes the place of member, which is kept as member.before-ID.
set -e
data=$1 wal=$2 peer=$3
shift 3
manifests=/etc/kubernetes/manifests
stopped=/etc/kubernetes/kubectl-cp-stopped

fail() {
	echo "$*" >&2
	exit 1
}

# processes prints the IDs of those that have a name. One in another network namespace is a tenant's pod.
processes() {
	grep -lsxE "$1" /proc/[0-9]*/comm | while read -r comm; do
		process=${comm%/comm}
		# shellcheck disable=SC3013 # dash, bash and BusyBox have -ef.
		if [ "$process/ns/net" -ef /proc/self/ns/net ]; then echo "${process#/proc/}"; fi
	done
}

pod_processes() { processes 'kube-apiserver|kube-controller|kube-scheduler'; }

# member_processes leaves alone any other etcd on the host, such as one for Events.
member_processes() {
	[ -n "$data" ] || return 0
	for process in $(processes 'etcd|etcd-.*'); do
		if grep -qswF -e "advertise-peer-urls=$peer" -e "ADVERTISE_PEER_URLS=$peer" \
			"/proc/$process/cmdline" "/proc/$process/environ" ||
			[ -n "$(find -L "/proc/$process/fd" -maxdepth 1 -samefile "$data/member/snap/db" 2>/dev/null)" ]; then
			echo "$process"
		fi
	done
}

# end_processes ends the processes that the function $1 lists. They get two seconds: etcd has every write in its log,
# and an apiserver would wait a minute for watches that cannot go on.
end_processes() {
	for process in $($1); do kill -TERM "$process" 2>/dev/null || true; done
	for attempt in $(seq 300); do
		left=$($1)
		[ -n "$left" ] || return 0
		if [ "$attempt" -ge 8 ]; then
			for process in $left; do kill -KILL "$process" 2>/dev/null || true; done
		fi
		sleep 0.2
	done
	fail "these processes do not end: $left"
}

require_stopped() { [ -z "$(member_processes)" ] || fail "etcd still runs"; }

restored_by() { cut -d ' ' -f 2 "$data/member/restored-by" 2>/dev/null || true; }

say() { printf '%s\t%s\n' "$1" "$2"; }

# status changes nothing. $1 is true if it is to run programs to learn their versions.
status() {
	say apiserver "$(processes kube-apiserver | head -n 1)"
	say controller-manager "$(processes kube-controller | head -n 1)"
	say scheduler "$(processes kube-scheduler | head -n 1)"
	say kubelet "$(systemctl is-active kubelet 2>/dev/null)"
	if $1 && command -v kubelet >/dev/null; then say kubeadm "$(kubeadm version -o short 2>/dev/null)"; fi
	[ -n "$data" ] || return 0
	say member "$(member_processes | head -n 1)"
	say enabled "$(systemctl is-enabled etcd.service 2>/dev/null)"
	say restored-by "$(cat "$data/member/restored-by" 2>/dev/null)"
	say size "$(stat -c %s "$data/member/snap/db" 2>/dev/null)"
	existing=$data
	while [ ! -d "$existing" ]; do existing=$(dirname "$existing"); done
	say free "$(df -Pk "$existing/" | awk 'NR == 2 { print $(NF - 2) }')"
	for live in "$data/member" ${wal:+"$wal"}; do
		if [ -L "$live" ] || mountpoint -q "$live" 2>/dev/null; then say fixed "$live"; fi
	done
	for kind in staged before; do
		for folder in "$data/member.$kind"-*; do
			if [ -d "$folder" ]; then say "$kind" "${folder##*/member."$kind"-}"; fi
		done
	done
	# The unit may start a script that starts a container, which must not happen here.
	binary=$(systemctl show etcd.service -p ExecStart 2>/dev/null | sed -n 's/.* path=\([^ ]*\) .*/\1/p')
	case ${binary##*/} in
	etcd*) if head -c 4 "$binary" | grep -qa ELF; then say version "$("$binary" --version | sed -n '1s/.* //p')"; fi ;;
	esac
}

# segments prints the files of the log in the folders with the suffix $1, each with the time of its last write.
segments() {
	if [ -n "$wal" ]; then log=$wal$1; else log=$data/member$1/wal; fi
	for segment in "$log"/*.wal; do
		if [ -f "$segment" ]; then say "$(stat -c %Y "$segment")" "$segment"; fi
	done
}

# stage reads the folder member from standard input, as a tar file that ends with restored-by.
stage() {
	id=$1 part=$data/.kubectl-cp-part
	trap 'rm -rf "$part"' EXIT
	rm -rf "$part"
	mkdir -p "$(dirname "$data")"
	(umask 077 && mkdir -p "$part" && tar -xzf - -C "$part" --no-same-owner)
	[ -s "$part/member/restored-by" ] || fail "the data did not arrive whole"
	owner=$data
	if [ -d "$data/member" ]; then owner=$data/member; fi
	chown -R --reference="$owner" "$part/member"
	find "$part" -exec sync {} +
	rm -rf "$data"/member.staged-*
	if [ -n "$wal" ]; then
		rm -rf "$wal".staged-*
		mkdir -p "$(dirname "$wal")"
		mv -T "$part/member/wal" "$wal.staged-$id"
		find "$wal.staged-$id" -exec sync {} +
	fi
	mv -T "$part/member" "$data/member.staged-$id"
	sync "$data"
}

# swap moves member last, since that folder says whether the swap is complete.
swap() {
	id=$1
	require_stopped
	for live in ${wal:+"$wal"} "$data/member"; do
		[ -d "$live.staged-$id" ] || continue
		if [ -e "$live" ]; then
			[ ! -e "$live.before-$id" ] || fail "both $live and $live.before-$id exist"
			mv -T "$live" "$live.before-$id"
		fi
		mv -T "$live.staged-$id" "$live"
		sync "$(dirname "$live")"
	done
	[ "$(restored_by)" = "$id" ] || fail "$data/member.staged-$id is missing"
}

# put_back undoes stage and swap. The caller knows that no member has run on the new data.
put_back() {
	id=$1
	swapped=false
	if [ "$(restored_by)" = "$id" ]; then swapped=true; fi
	for live in ${wal:+"$wal"} "$data/member"; do
		if $swapped || [ -e "$live.before-$id" ]; then
			require_stopped
			if [ -e "$live" ] && [ ! -e "$live.staged-$id" ]; then mv -T "$live" "$live.staged-$id"; fi
			if [ -e "$live.before-$id" ]; then mv -T "$live.before-$id" "$live"; fi
			sync "$(dirname "$live")"
		fi
	done
	rm -rf "$data/member.staged-$id" ${wal:+"$wal.staged-$id"}
}

# stop_pods moves the manifests named in its arguments away, and ends all but etcd. A kubelet that has not reached
# the API since it started removes no pod, so that is not left to the kubelet.
stop_pods() {
	systemctl stop kubelet
	mkdir -p "$stopped"
	for component; do
		for file in "$manifests/$component.yaml" "$manifests/$component.yml"; do
			if [ -e "$file" ]; then mv "$file" "$stopped/"; fi
		done
	done
	sync "$manifests" "$stopped"
	end_processes pod_processes
}

# stop_member is for a service if $1 is true. If $2 is true, staged data is a copy of this member's own,
# and is out of date if the member has run since.
stop_member() {
	if $2 && [ -n "$(member_processes)" ]; then rm -rf "$data"/member.staged-*; fi
	if $1; then
		systemctl --quiet disable etcd.service
		systemctl stop --no-block etcd.service
	fi
	end_processes member_processes
	if $1; then systemctl stop etcd.service; fi
}

start_service() {
	systemctl --quiet enable etcd.service
	systemctl reset-failed etcd.service 2>/dev/null || true
	systemctl start --no-block etcd.service
}

start_pods() {
	mkdir -p "$manifests"
	if [ -d "$stopped" ]; then
		find "$stopped" -mindepth 1 -maxdepth 1 ! -name '.*' -exec mv {} "$manifests/" \;
		rm -rf "$stopped"
	fi
	systemctl --quiet enable kubelet || true
	systemctl restart kubelet
}

# note_lost adds the peer URLs in its further arguments to the file $1.
note_lost() {
	file=$1
	shift
	mkdir -p "${file%/*}"
	for url; do grep -qsxF -e "$url" "$file" || echo "$url" >>"$file"; done
}

