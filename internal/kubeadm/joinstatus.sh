#!/bin/sh
# Says how the running join is getting on, as lines of fields between tabs. It changes nothing.
inputs=$1
[ -f "$inputs/started" ] || exit 0
log=/var/lib/kubectl-cp/join.log
printf 'kubeadm\t%s\n' "$(grep '^\[' "$log" | tail -n 1)"

# Until kubeadm has configured it, the kubelet fails as a matter of course.
grep -q 'Starting the kubelet' "$log" || exit 0
error=$(journalctl --quiet --no-pager -o cat -u kubelet --since "@$(cat "$inputs/started")" -n 200 |
	grep -E '^([EF][0-9]{4} |Error)' | tail -n 1)
printf 'kubelet\t%s\t%s\n' "$(systemctl show kubelet -p NRestarts --value)" "$error"

# The kubelet numbers the logs of a container's runs, so all but the newest are of runs that have ended.
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
	logs=$(find /var/log/pods -path "*/kube-system_$component-*/$component/*.log" -newer "$inputs/started" 2>/dev/null |
		sort -V | tail -n 2)
	[ "$(echo "$logs" | wc -l)" -eq 2 ] || continue
	ended=$(echo "$logs" | head -n 1)
	printf 'exit\t%s\t%s\t%s\t%s\n' "$component" "$ended" "$(head -n 1 "$ended" | cut -d' ' -f1)" "$(tail -n 1 "$ended")"
done
