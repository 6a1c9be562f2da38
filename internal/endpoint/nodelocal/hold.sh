#!/bin/sh
# Refuses new connections from other hosts to the apiserver at address $2 and port $3 while it restarts.
# $1 is "begin", "begin-stopped", "end", or "watch", which a transient unit runs. That unit owns the firewall rule, so
# the rule goes once the apiserver is ready or after five minutes, whatever becomes of kubectl-cp.
action=$1 address=$2 port=$3
unit=kubectl-cp-hold
case $address in
*:*) iptables=ip6tables host="[$address]" ;;
*) iptables=iptables host=$address ;;
esac

is_ready() {
	# The kubelet's certificate is for an apiserver that forbids anonymous requests.
	set -- --cert /var/lib/kubelet/pki/kubelet-client-current.pem
	[ -f "$2" ] || set --
	curl -fsgk --noproxy '*' --max-time 5 -o /dev/null "$@" "https://$host:$port/readyz"
}
is_not_ready() { ! is_ready; }

# within runs the command $2 until it succeeds, for at most $1 seconds.
within() {
	deadline=$(($(cut -d. -f1 /proc/uptime) + $1))
	until "$2"; do
		[ "$(cut -d. -f1 /proc/uptime)" -lt "$deadline" ] || return 1
		sleep 0.2
	done
}

case $action in
begin | begin-stopped)
	if systemctl --quiet is-active "$unit"; then exit 0; fi
	binary=$(command -v "$iptables") || { echo "$iptables is not installed" >&2 && exit 1; }
	command -v curl >/dev/null || { echo "curl is not installed" >&2 && exit 1; }
	[ "$action" != begin ] || is_ready || { echo "curl cannot read /readyz" >&2 && exit 1; }
	rule="INPUT ! -i lo -p tcp --syn --dport $port -j REJECT --reject-with tcp-reset"
	cat >"/run/$unit.sh"
	systemd-run --quiet --collect --unit "$unit" -p RuntimeMaxSec=300 \
		-p "ExecStartPre=$binary -w -I $rule" -p "ExecStopPost=$binary -w -D $rule" \
		/bin/sh "/run/$unit.sh" watch "$address" "$port"
	;;
watch) if within 45 is_not_ready; then within 300 is_ready; fi ;;
end) if within "$4" is_ready && systemctl --quiet is-active "$unit"; then systemctl stop "$unit" || true; fi ;;
esac
