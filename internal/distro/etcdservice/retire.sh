#!/bin/sh
# Stops a removed member for good, and deletes its data and the given files.
# Usage: retire.sh DATA-FOLDER WAL-FOLDER KEPT-NAME ENVIRONMENT-FILE FILE...
# If KEPT-NAME is not empty, the data is not deleted but given that name in its folder.
set -e
data=$1 wal=$2 kept=$3 environment=$4
shift 4

systemctl list-unit-files --no-legend --state=enabled '*etcd*.timer' | while read -r timer _; do
	systemctl --quiet disable --now -- "$timer"
done
systemctl --quiet disable --now etcd.service
systemctl reset-failed etcd.service 2>/dev/null || true

# Only what etcd wrote goes: the folder may be a mount point, or hold the operator's backups.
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

# This is last, since it is what names the rest to a run that has to try again.
rm -f -- "$environment"
