#!/bin/sh
# Says how this node reaches the API, as lines of NAME, a tab and VALUE. It changes nothing.
# $1 is the host in kube-proxy's kubeconfig, which may be empty.
each() { while IFS= read -r line; do printf '%s\t%s\n' "$1" "$line"; done; }
resolve() { timeout 10 getent ahosts -- "$1" | cut -d' ' -f1 | uniq; }

server=$(sed -n 's/^ *server: *//p' /etc/kubernetes/kubelet.conf | head -n 1 | tr -d "\"'\r")
name=${server#*://}
name=${name%%/*}
case $name in
\[*) name=${name#\[} name=${name%%\]*} ;;
*) name=${name%:*} ;;
esac
echo "$server" | each kubelet-server
resolve "$name" | each kubelet

# A pod on the host's network resolves names by the copy of /etc/hosts that it got when it started.
for container in /var/lib/kubelet/pods/*/containers/kube-proxy; do
	if [ -z "$1" ] || [ ! -d "$container" ]; then continue; fi
	each kube-proxy-hosts <"${container%/containers/*}/etc-hosts"
	resolve "$1" | each kube-proxy
done

# Kubespray and KubeKey give each worker a proxy with a fixed list of apiservers.
for config in /etc/nginx/nginx.conf /etc/haproxy/haproxy.cfg /etc/kubekey/haproxy/haproxy.cfg; do
	sed -n 's/^[[:space:]]*server[[:space:]]\{1,\}//p' "$config" 2>/dev/null | tr ';' ' ' | tr -s ' \t' '\n' |
		sed -n 's/^\[\{0,1\}\([^]]*\)\]\{0,1\}:[0-9]\{1,\}$/\1/p' | while IFS= read -r backend; do
		resolve "$backend" | each "proxy=$config"
	done
done
exit 0
