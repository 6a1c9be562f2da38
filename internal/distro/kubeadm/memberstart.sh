#!/bin/sh
# Reports the start of a stacked etcd member whose earlier processes are among the IDs in $1. It follows
# components.sh, and changes nothing. It prints "running", or else its last run that ended, as joinstatus.sh does.
for id in $(pids_of etcd); do
	case " $1 " in *" $id "*) exit 0 ;; esac
	# Its start is in hundredths of a second since the boot, and so is this command's.
	started=$(cut -d ' ' -f 22 "/proc/$id/stat") || exit 0
	if [ $(($(cut -d ' ' -f 22 /proc/self/stat) - started)) -ge 200 ]; then echo running; fi
	exit 0
done
ended=$(find /var/log/pods -path '*/kube-system_etcd-*/etcd/*.log' -size +0 -printf '%T@ %p\n' 2>/dev/null |
	sort -rn | sed -n '1s/^[^ ]* //p')
[ -n "$ended" ] || exit 0
printf 'etcd\t%s\t%s\t%s\n' "$ended" "$(head -n 1 "$ended" | cut -d' ' -f1)" "$(tail -n 1 "$ended")"
