#!/bin/sh
# Stops and starts the manager of the virtual IP $1, whose port is $2. The manager $3 is keepalived or kube-vip, and
# runs as $4: Service, StaticPod or DaemonSet. $5 is the file name of a static pod. $6 is the function to run, with
# any arguments. Each function is harmless twice, and runs to its end even if whoever started it is gone.
set -e
address=$1 port=$2 manager=$3 runs_as=$4 manifest=$5
shift 5
manifests=/etc/kubernetes/manifests
# This directory exists for as long as we keep the manager stopped, and holds its manifest meanwhile.
released=/var/lib/kubectl-cp/vip-released.v1
case $address in
*:*) iptables=ip6tables host="[$address]" ;;
*) iptables=iptables host=$address ;;
esac

fail() {
	echo "$*" >&2
	exit 1
}

# centiseconds sets now to the time since the boot.
centiseconds() {
	read -r now _ </proc/uptime
	now=${now%.*}${now#*.}
}

# poll runs a command until it succeeds, for at most $1 seconds.
poll() {
	centiseconds
	deadline=$((now + $1 * 100))
	shift
	until "$@"; do
		centiseconds
		[ "$now" -lt "$deadline" ] || return 1
		sleep 0.05
	done
}

holds() { [ -n "$(ip -o addr show to "$address")" ]; }
lost_address() { ! holds; }

# processes prints the IDs of the manager's main processes. Another kube-vip may serve Services alone.
processes() {
	# shellcheck disable=SC2013 # These paths have no spaces.
	for comm in $(grep -lsx "$manager" /proc/[0-9]*/comm); do
		process=${comm%/comm}
		# shellcheck disable=SC3013 # Every shell that a host may have supports "test -ef".
		[ "$process/ns/net" -ef /proc/self/ns/net ] || continue
		parent=$(awk '$1 == "PPid:" { print $2 }' "$process/status" 2>/dev/null) || continue
		if grep -qsx "$manager" "/proc/$parent/comm"; then continue; fi
		if [ "$manager" = keepalived ] || grep -qszixE 'cp_enable=(true|t|1)' "$process/environ"; then
			echo "${process#/proc/}"
		fi
	done
}
runs() { [ -n "$(processes)" ]; }
has_exited() { ! runs; }
signal() { for pid in $(processes); do kill -s "$1" "$pid" 2>/dev/null || true; done; }

# delay_new_connections drops the first packet of each. The client sends it again a second or more later, and so
# reaches the next holder. The rule expires by itself where the kernel can do that.
delay_new_connections() {
	plain="INPUT -d $address -p tcp --dport $port --syn -j DROP"
	for rule in "$plain -m time --datestop $(date -u -d '+30 seconds' +%FT%T)" "$plain"; do
		# shellcheck disable=SC2086 # It is a list.
		if "$iptables" -w 5 -I $rule 2>/dev/null; then return; fi
	done
	rule=
}

admit_new_connections() {
	# shellcheck disable=SC2086 # It is a list.
	if [ -n "$rule" ]; then "$iptables" -w 30 -D $rule; fi
	rule=
}

# idle_clients reads the output of "ss -Htni", and prints the clients that are most likely between two requests: the
# server had the last word, either just now or long ago. One that was answered a while ago may be about to ask again.
idle_clients() {
	awk '
		/^[0-9]/ {
			queued = $1 + $2
			client = $4
			if (sub(/^\[::ffff:/, "", client)) sub(/\]/, "", client)
			next
		}
		{
			sent = received = 0
			for (i = 1; i <= NF; i++) {
				if ($i ~ /^lastsnd:/) sent = substr($i, 9) + 0
				if ($i ~ /^lastrcv:/) received = substr($i, 9) + 0
			}
			answered = sent < received || sent == received && sent >= 1000
			if (!queued && answered && (sent >= 20 && sent <= 200 || sent >= 1000)) print client
		}'
}

# close_connections resets each connection to the address while it is idle, so that its client opens another for its
# next request. The client of a connection that the move cuts would notice only when a request fails.
close_connections() {
	centiseconds
	deadline=$((now + 150))
	while [ "$now" -lt "$deadline" ]; do
		open=$(ss -Htni state established src "$host:$port" 2>/dev/null) || break
		[ -n "$open" ] || break
		echo "$open" | idle_clients | xargs -r -n 100 | sed 's/ / or dst /g' | while read -r clients; do
			ss -Ktn state established "src $host:$port and ( dst $clients )" >/dev/null 2>&1 || true
		done
		sleep 0.02
		centiseconds
	done
	ss -Ktn state connected src "$host:$port" >/dev/null 2>&1 || true
}

stop_manager() {
	case $runs_as in
	Service) systemctl stop --no-block "$manager" ;;
	StaticPod)
		if [ -e "$manifests/$manifest" ]; then mv "$manifests/$manifest" "$released/"; fi
		# The kubelet can take seconds to notice, while new connections are waiting.
		signal TERM
		;;
	DaemonSet) signal TERM ;;
	esac
}

start_manager() {
	# A reboot leaves this note when it has kept the service from starting at the boot.
	if [ -e "$released/enable" ]; then systemctl --quiet enable "$manager"; fi
	if [ "$runs_as" = Service ]; then systemctl start "$manager"; fi
	if [ -n "$manifest" ] && [ -e "$released/$manifest" ]; then mv "$released/$manifest" "$manifests/"; fi
}

await_exit() {
	if [ "$runs_as" = Service ]; then systemctl stop "$manager"; fi
	[ "$runs_as" = DaemonSet ] || poll 45 has_exited || fail "$manager is still running"
}

# A manager that was killed, or is told to keep the address, leaves it behind.
delete_address() {
	ip -o addr show to "$address" | while read -r _ link _ prefix _; do ip addr del "$prefix" dev "$link" || true; done
}

# is_served passes on a host without bash, where the caller's own check has to do.
is_served() {
	# shellcheck disable=SC2016 # The inner shell expands them.
	! command -v bash >/dev/null || timeout 1 bash -c ': <"/dev/tcp/$0/$1"' "$address" "$port" 2>/dev/null
}

# release stops the manager. If this host has the address and no other takes it, the manager is started again,
# because nobody may be able to reach the API to do that later.
release() {
	if [ "$runs_as" != DaemonSet ]; then (umask 077 && mkdir -p "$released"); fi
	if ! holds; then
		if [ "$runs_as" != DaemonSet ]; then stop_manager && await_exit; fi
		return
	fi
	trap admit_new_connections EXIT
	trap 'exit 1' TERM
	delay_new_connections
	close_connections
	stop_manager
	poll 3 lost_address || delete_address
	admit_new_connections
	# This host's own clients used the address as their source too, and would wait in vain.
	ss -Ktn state connected src "$host" dst "$host:$port" >/dev/null 2>&1 || true
	await_exit
	if poll 20 is_served; then return; fi
	start_manager
	rm -rf "$released"
	fail "no other host took $address over within 20 seconds, so $manager was started again"
}

# has_started is true once keepalived has read its configuration, and opened its socket for VRRP or for IPsec AH.
has_started() {
	runs && { [ "$manager" != keepalived ] || grep -qsE '^ *[0-9]+: [0-9A-F]+:00(70|33) ' /proc/net/raw /proc/net/raw6; }
}

# The files are written in place, since a pod that mounts one alone would go on seeing the old one after a rename.
restore_config() {
	if [ -f "$released/config" ]; then cat "$released/config" >"$config" && rm "$released/config"; fi
}

# receive reads a file that must have the checksum $1, and sets content.
receive() {
	content=$(cat && echo .)
	content=${content%.}
	[ "$(printf %s "$content" | sha256sum | cut -d' ' -f1)" = "$1" ] || fail "the new file arrived incomplete"
}

# resume starts the manager. With arguments, it starts it with standard input, of checksum $2, in place of the file $1.
resume() {
	if [ $# -gt 0 ] && [ -d "$released" ]; then
		config=$1
		receive "$2"
		restore_config
		trap restore_config EXIT
		cp -p "$config" "$released/config"
		printf %s "$content" >"$config"
	fi
	start_manager
	poll 120 has_started || fail "$manager has not started; read its log"
	if [ $# -gt 0 ]; then restore_config; fi
	rm -rf "$released"
}

# enlist starts keepalived on a new host, and stops it again if it takes the address within $1 seconds.
enlist() {
	if [ "$runs_as" = Service ]; then systemctl --quiet enable "$manager"; fi
	start_manager
	poll 120 has_started || fail "$manager has not started; read its log"
	if poll "$1" holds; then
		(umask 077 && mkdir -p "$released")
		stop_manager
		await_exit
		if [ "$runs_as" = Service ]; then systemctl --quiet disable "$manager"; fi
		rm -rf "$released"
		fail "$manager took $address, so it does not hear its peers, and was stopped again; let VRRP through any firewall"
	fi
	rm -rf "$released"
}

# reconfigure replaces the file $1, of checksum $2, with standard input, of checksum $3, and has keepalived read it.
reconfigure() {
	receive "$3"
	[ "$(sha256sum <"$1" | cut -d' ' -f1)" = "$2" ] || fail "someone else changed $1 meanwhile"
	printf %s "$content" >"$1"
	sync "$1"
	signal HUP
}

# remove stops for good what its arguments name: services, or the files of static pods.
remove() {
	for name; do
		if [ -f "$manifests/$name" ]; then
			rm "$manifests/$name"
		elif systemctl --quiet is-active "$name" || systemctl --quiet is-enabled "$name" 2>/dev/null; then
			systemctl --quiet disable --now "$name"
		fi
	done
	delete_address
	rm -rf "$released"
}

"$@"
