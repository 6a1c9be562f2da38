#!/bin/sh
# Prints facts about a host, as lines of NAME, NUL, VALUE. The NAME of a file's lines is its path.
# It changes nothing, and prints no key.
fact() { printf '%s\0%s\n' "$1" "$2"; }
files() { grep -sHZa '' "$@"; }

fact hostname "$(uname -n)"
ip -o addr show scope global 2>/dev/null | while read -r _ _ _ address _; do fact address "${address%/*}"; done
files /etc/machine-id /var/lib/kubectl-cp/renewal /var/lib/kubectl-cp/operation.json /etc/kubernetes/manifests/*
files /var/lib/kubectl-cp/restore.json /var/lib/kubectl-cp/lost-members.v1 /etc/kubernetes/kubectl-cp-stopped/*
grep -sHZaE '^ *(client-certificate-data|certificate-authority-data|server):' /etc/kubernetes/*.conf
if [ -e /etc/kubernetes/kubectl-cp-stopped/kube-apiserver.yaml ]; then fact apiserver-stopped yes; fi

# The server of another distribution. Its directory alone may be left from an earlier life of the host.
for server in k3s:/var/lib/rancher/k3s/server rke2-server:/var/lib/rancher/rke2/server k0scontroller:/var/lib/k0s/pki \
	kubelet:/etc/kubernetes/static-pod-resources; do
	unit=${server%%:*}
	if [ -d "${server#*:}" ] && { systemctl -q is-enabled "$unit" || systemctl -q is-active "$unit"; } 2>/dev/null; then
		fact service "$unit $(systemctl is-active "$unit")"
		break
	fi
done

# The manifests say where the certificates are, also while they are moved away for a stop.
flags='client-ca-file|tls-cert-file|kubelet-client-certificate|proxy-client-cert-file|requestheader-client-ca-file'
flags="$flags|etcd-cafile|etcd-certfile|cert-file|peer-cert-file|trusted-ca-file|peer-trusted-ca-file"
named=$(
	for manifest in /etc/kubernetes/manifests/* /etc/kubernetes/kubectl-cp-stopped/*; do
		case ${manifest##*/} in
		kube-apiserver.y*ml | etcd.y*ml) grep -sv '^ *#' "$manifest" ;;
		esac
	done | grep -oE -e "--($flags)=/[^]\"',[:space:]]*"
)
for flag in $named; do fact certificate-flag "$flag"; done
set -- /var/lib/kubelet/pki/kubelet-client-current.pem
for flag in --client-ca-file=/etc/kubernetes/pki/ca.crt $named; do
	file=${flag#*=}
	set -- "$@" "$file"
	case $flag in
	--client-ca-file=* | --kubelet-client-certificate=* | --tls-cert-file=*)
		set -- "$@" "${file%/*}/ca.crt" "${file%/*}/etcd/healthcheck-client.crt"
		for key in "${file%/*}/ca.key" "${file%/*}/front-proxy-ca.key" "${file%/*}/etcd/ca.key"; do
			if [ -s "$key" ]; then fact ca-key "$key"; fi
		done
		;;
	esac
done
# A certificate's file can hold its key too.
printf '%s\n' "$@" | sort -u | tr '\n' '\0' | xargs -0 grep -sHZa '' | sed -n '/BEGIN CERTIFICATE/,/END CERTIFICATE/p'

# The rest of HAProxy's file is left out, since it can hold passwords.
{
	grep -lsE '^[ -]*image:.*haproxy' /etc/kubernetes/manifests/*.y*ml | while IFS= read -r manifest; do
		sed -n "s/.*[ {]path: *[\"']\?\(\/[^\"',}[:space:]]*\).*/\1/p" "$manifest"
	done
	if [ -f /etc/haproxy/haproxy.cfg ]; then
		if systemctl --quiet is-active haproxy || systemctl --quiet is-enabled haproxy; then echo /etc/haproxy; fi
	fi 2>/dev/null
} | while IFS= read -r file; do
	if [ -d "$file" ]; then file=${file%/}/haproxy.cfg; fi
	if [ -f "$file" ]; then echo "$file"; fi
done | sort -u | while IFS= read -r file; do
	awk '$1 == "server" { print $1, $2, $3 } $1 ~ /^(backend|listen|peers|ring)$/ { print $1, $2 }' "$file" |
		while IFS= read -r line; do fact "haproxy:$file" "$line"; done
done

systemctl show etcd.service -p ActiveState -p EnvironmentFiles 2>/dev/null | while IFS='=' read -r name value; do
	case $name in
	ActiveState) fact etcd-state "$value" ;;
	EnvironmentFiles)
		file=${value% (*}
		[ -f "$file" ] || continue
		fact etcd-env "$file"
		files "$file"
		data=$(sed -n "s/^ *ETCD_DATA_DIR=[\"']*\([^\"'[:space:]]*\).*/\1/p" "$file" | tail -n 1)
		fact etcd-created "$(stat -c %W "${data:-/var/lib/etcd}/member" 2>/dev/null)"
		;;
	esac
done
exit 0
