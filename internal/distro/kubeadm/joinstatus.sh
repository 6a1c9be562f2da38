#!/bin/sh
# Reports the progress of the running join, as lines of tab-separated fields. It changes nothing.
inputs=$1
[ -f "$inputs/started" ] || exit 0
log=/var/lib/kubectl-cp/join.log
printf 'kubeadm\t%s\n' "$(grep '^\[' "$log" | tail -n 1)"

# Until kubeadm has configured it, the kubelet is expected to fail.
[ -f "$inputs/kubelet-runs" ] || grep -q 'Starting the kubelet' "$log" || exit 0
error=$(journalctl --quiet --no-pager -o cat -u kubelet --since "@$(cat "$inputs/started")" -n 200 |
	grep -E '^([EF][0-9]{4} |Error)' | tail -n 1)
printf 'kubelet\t%s\t%s\n' "$(systemctl show kubelet -p NRestarts --value)" "$error"

# The kubelet numbers the logs of a container's runs. If there is no process, the newest run has exited.
for component in etcd kube-apiserver kube-controller-manager kube-scheduler; do
	if grep -qsx "$(echo "$component" | cut -c1-15)" /proc/[0-9]*/comm; then continue; fi
	ended=$(find /var/log/pods -path "*/kube-system_$component-*/$component/*.log" -newer "$inputs/started" -size +0 \
		2>/dev/null | sort -V | tail -n 1)
	[ -n "$ended" ] || continue
	printf 'exit\t%s\t%s\t%s\t%s\n' "$component" "$ended" \
		"$(head -n 1 "$ended" | cut -d' ' -f1)" "$(tail -n 1 "$ended")"
done
