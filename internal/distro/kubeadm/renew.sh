#!/bin/sh
# Renews the certificates in $1 and the kubeconfigs, after copying them to $2. $3 is that backup's ID.
# Further arguments are files, one of which must change. Exits with 3 if a first attempt fails and changes nothing.
set -e
pki=$1 backup=$2 id=$3
shift 3

# What kubeadm overwrites. The keys of the CAs are not among it, and are never copied.
renewed_files() {
	for name in apiserver apiserver-kubelet-client apiserver-etcd-client front-proxy-client \
		etcd/server etcd/peer etcd/healthcheck-client; do
		printf '%s\n' "$pki/$name.crt" "$pki/$name.key"
	done
	printf '/etc/kubernetes/%s.conf\n' admin super-admin controller-manager scheduler
}
digest() { while read -r file; do cat "$file" 2>/dev/null || true; done | sha256sum; }

# A second attempt keeps the first one's backup, which is from before any change.
resumed=false
if [ -z "$id" ] || [ "$(cat "$backup.id" 2>/dev/null)" = "$id" ]; then resumed=true; fi
if ! $resumed || [ ! -d "$backup" ]; then
	rm -rf "$backup.new"
	(umask 077 && mkdir -p "$backup.new/pki/etcd")
	renewed_files | while read -r file; do
		case $file in
		"$pki"/*) copy=pki/${file#"$pki"/} ;;
		*) copy=${file##*/} ;;
		esac
		if [ -e "$file" ]; then cp -pL "$file" "$backup.new/$copy"; fi
	done
	rm -rf "$backup"
	mv "$backup.new" "$backup"
	echo "$id" >"$backup.id"
fi

all=$(renewed_files | digest)
due=$(printf '%s\n' "$@" | digest)
fail() {
	if ! $resumed && [ "$(renewed_files | digest)" = "$all" ]; then exit 3; fi
	exit 1
}
kubeadm certs renew all --cert-dir "$pki" >&2 || fail
# kubeadm exits with 0 when it has skipped a file.
if [ $# -gt 0 ] && [ "$(printf '%s\n' "$@" | digest)" = "$due" ]; then
	echo "kubeadm has not renewed $*" >&2
	fail
fi
