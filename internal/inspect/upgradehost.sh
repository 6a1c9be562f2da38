#!/bin/sh
# Says what an upgrade has to know of a host, as lines of NAME, a tab and VALUE. It changes nothing.
fact() { printf '%s\t%s\n' "$1" "$2"; }

fact arch "$(uname -m)"
if [ ! -e /sys/fs/cgroup/cgroup.controllers ]; then fact cgroup v1; fi
for dir in /var/lib /var/lib/containerd /var/lib/containers; do
	if [ -d "$dir" ]; then fact free "$(df -Pk "$dir" | awk 'NR == 2 { print $(NF - 2) }')"; fi
done

if kubelet=$(command -v kubelet); then
	kubelet=$(readlink -f "$kubelet")
	if dpkg-query -S "$kubelet" >/dev/null 2>&1; then
		fact packages apt
	elif rpm -qf "$kubelet" >/dev/null 2>&1 && command -v dnf >/dev/null; then
		fact packages dnf
	fi
fi

etcd=$(systemctl show etcd.service -p MainPID --value 2>/dev/null)
if [ "${etcd:-0}" != 0 ]; then
	fact etcd "$(readlink "/proc/$etcd/exe")"
	tr '\0' '\n' <"/proc/$etcd/cmdline" | sed -n 's/^--*\([^=]*\).*/etcd-flag\t\1/p'
fi
exit 0
