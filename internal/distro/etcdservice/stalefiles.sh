#!/bin/sh
# Stops and disables this host's etcd, and moves the given files, and the contents of the given directories, to $1.
set -e
backup=$1
shift
if systemctl cat etcd.service >/dev/null 2>&1; then
	systemctl --quiet disable --now etcd.service
	systemctl reset-failed etcd.service 2>/dev/null || true
fi
(umask 077 && mkdir -p "$backup")
for file; do
	if [ -d "$file" ]; then # It may be a mount point.
		mkdir -p "$backup$file"
		find "$file" -mindepth 1 -maxdepth 1 ! -name lost+found -exec mv {} "$backup$file/" \;
	elif [ -e "$file" ] && ! grep -qsF -e "$file" /etc/kubernetes/manifests/*; then
		# The condition spares a file that an apiserver on this host uses too.
		mkdir -p "$backup${file%/*}"
		mv "$file" "$backup$file"
	fi
done
