#!/bin/sh
# Stops this host's etcd for good, and moves the given files, and what the given folders hold, into $1.
set -e
aside=$1
shift
if systemctl cat etcd.service >/dev/null 2>&1; then
	systemctl --quiet disable --now etcd.service
	systemctl reset-failed etcd.service 2>/dev/null || true
fi
(umask 077 && mkdir -p "$aside")
for file; do
	if [ -d "$file" ]; then # It may be a mount point.
		mkdir -p "$aside$file"
		find "$file" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv {} "$aside$file/" \;
	elif [ -e "$file" ] && ! grep -qsF -e "$file" /etc/kubernetes/manifests/*; then # An apiserver here may use it too.
		mkdir -p "$aside${file%/*}"
		mv "$file" "$aside$file"
	fi
done
