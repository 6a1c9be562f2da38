#!/bin/sh
# Has kubeadm issue this host's certificates and kubeconfigs from the CAs on its disk. The configuration is on
# standard input.
set -e
config=$(mktemp)
trap 'rm -f "$config"' EXIT
cat >"$config"
kubeadm init phase certs all --config "$config" >/dev/null
kubeadm init phase kubeconfig all --config "$config" >/dev/null

# The kubelet renews only a certificate that is in its own directory. kubeadm init moves it there once the kubelet has
# run, and this does so beforehand.
kubeconfig=/etc/kubernetes/kubelet.conf
pki=/var/lib/kubelet/pki
if grep -q client-key-data: "$kubeconfig"; then
	mkdir -p "$pki"
	first=$pki/kubelet-client-$(date +%Y-%m-%d-%H-%M-%S).pem
	(
		umask 077
		for part in certificate key; do sed -n "s/^ *client-$part-data: *//p" "$kubeconfig" | base64 -d; done >"$first"
	)
	ln -sf "$first" "$pki/kubelet-client-current.pem"
	sed -i -E "s#client-(certificate|key)-data:.*#client-\1: $pki/kubelet-client-current.pem#" "$kubeconfig"
fi
systemctl daemon-reload
