#!/bin/sh
# Prints the files that say how this node reaches the API, as lines of PATH, NUL, and a line of the file.
# It changes nothing, and prints no key. $1 is put before each path, and is empty except in tests.
root=$1
for file in "$root"/etc/kubernetes/kubelet.conf "$root"/etc/kubernetes/admin.conf \
	"$root"/etc/kubernetes/super-admin.conf "$root"/root/.kube/config "$root"/home/*/.kube/config; do
	# A user's link could lead to any file.
	case $file in */.kube/config) if [ -L "$file" ] || [ -L "${file%/*}" ]; then continue; fi ;; esac
	if [ -f "$file" ]; then grep -sHZaE '^[ -]*server:' "$file"; fi
done

whole() { if [ -f "$2" ]; then printf '%s\0%s\n' "$1" "$(base64 <"$2" | tr -d '\n')"; fi; }
for file in /etc/hosts /etc/nginx/nginx.conf /etc/haproxy/haproxy.cfg /etc/kubekey/haproxy/haproxy.cfg; do
	whole "$file" "$root$file"
done
# A pod on the host's network resolves names by the copy of /etc/hosts that it got when it started.
for container in "$root"/var/lib/kubelet/pods/*/containers/kube-proxy; do
	whole kube-proxy-hosts "${container%/containers/*}/etc-hosts"
done
exit 0
