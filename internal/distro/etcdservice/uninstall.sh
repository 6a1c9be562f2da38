#!/bin/sh
# Stops and disables a removed member, and deletes its data and the given files.
# Usage: uninstall.sh DATA-DIR WAL-DIR KEPT-NAME ENVIRONMENT-FILE FILE...
# If KEPT-NAME is not empty, the data is not deleted but given that name in its directory.
set -e
data=$1 wal=$2 kept=$3 environment=$4
shift 4

systemctl list-unit-files --no-legend --state=enabled '*etcd*.timer' | while read -r timer _; do
	systemctl --quiet disable --now -- "$timer"
done
systemctl --quiet disable --now etcd.service
systemctl reset-failed etcd.service 2>/dev/null || true

# Only what etcd wrote is deleted: the directory may be a mount point, or hold the operator's backups.
if [ -n "$kept" ] && [ -d "$data/member" ]; then mv -T -- "$data/member" "$data/$kept"; fi
rm -rf -- "${data:?}/member"
if [ -n "$wal" ] && [ -d "$wal" ]; then
	if [ -n "$kept" ]; then mkdir -p "$data/$kept/wal"; fi
	for file in "$wal"/*.wal "$wal"/*.tmp "$wal"/*.broken; do
		if [ -n "$kept" ] && [ -f "$file" ]; then mv -- "$file" "$data/$kept/wal/"; fi
		rm -f -- "$file"
	done
fi

# A control plane on this host keeps the files that it names, by whatever path.
in_use() {
	grep -rshoE '/[^[:space:]",'\'']+' /etc/kubernetes/manifests/ /etc/kubernetes/kubectl-cp-stopped/ | {
		while IFS= read -r named; do
			if [ "$(readlink -f "$named")" = "$1" ]; then exit 0; fi
		done
		exit 1
	}
}
for file; do
	[ -f "$file" ] || continue
	target=$(readlink -f "$file")
	in_use "$target" || rm -f -- "$target" "$file"
done

# This goes last, because a retry finds the other files through it.
rm -f -- "$environment"
