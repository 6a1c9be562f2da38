#!/bin/sh
# Reports the progress of the apiserver's start. It changes nothing. The first line is the seconds for which
# it has run, or empty. The second, if any, is its last run that ended, in the form of joinstatus.sh.
age=$(grep -lsx kube-apiserver /proc/[0-9]*/comm | while read -r comm; do
	process=${comm%/comm}
	[ "$(readlink "$process/ns/net")" = "$(readlink /proc/self/ns/net)" ] || continue
	# Its start is in hundredths of a second since the boot, and so is this command's.
	started=$(cut -d ' ' -f 22 "$process/stat") || continue
	echo $((($(cut -d ' ' -f 22 /proc/self/stat) - started) / 100))
done | head -n 1)
echo "$age"

# The newest log is that of the running process, if there is one.
skip=1
if [ -n "$age" ]; then skip=2; fi
ended=$(find /var/log/pods -path '*/kube-system_kube-apiserver-*/kube-apiserver/*.log' -size +0 -printf '%T@ %p\n' \
	2>/dev/null | sort -rn | sed -n "${skip}s/^[^ ]* //p")
[ -n "$ended" ] || exit 0
printf 'kube-apiserver\t%s\t%s\t%s\n' "$ended" "$(head -n 1 "$ended" | cut -d' ' -f1)" "$(tail -n 1 "$ended")"
