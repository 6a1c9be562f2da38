#!/bin/sh
# Prints what a host is, as lines of NAME, NUL, VALUE. A file's lines go by its path.
# It changes nothing, and prints no key.
fact() { printf '%s\0%s\n' "$1" "$2"; }
files() { grep -sHZa '' "$@"; }

fact hostname "$(uname -n)"
ip -o addr show scope global 2>/dev/null | while read -r _ _ _ address _; do fact address "${address%/*}"; done
files /etc/machine-id /var/lib/kubectl-cp/renewal /etc/kubernetes/manifests/*
# A certificate's file can hold its key too.
grep -sHZa '' /etc/kubernetes/pki/*.crt /etc/kubernetes/pki/etcd/*.crt /var/lib/kubelet/pki/kubelet-client-current.pem |
	sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p'
grep -sHZaE '^ *(client-certificate-data|server):' /etc/kubernetes/*.conf

systemctl show etcd.service -p ActiveState -p EnvironmentFiles 2>/dev/null | while IFS='=' read -r name value; do
	case $name in
	ActiveState) fact etcd-state "$value" ;;
	EnvironmentFiles)
		file=${value% (*}
		[ -f "$file" ] || continue
		fact etcd-env "$file"
		files "$file"
		data=$(sed -n "s/^ *ETCD_DATA_DIR=[\"']*\([^\"'[:space:]]*\).*/\1/p" "$file" | tail -n 1)
		fact etcd-born "$(stat -c %W "${data:-/var/lib/etcd}/member" 2>/dev/null)"
		;;
	esac
done
exit 0
