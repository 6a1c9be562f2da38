#!/bin/sh
# Pulls those of the images after $2 that the runtime at the socket $2 lacks. It goes through the CRI, which knows the
# site's mirrors: by crictl, or else by the kubeadm at $1, with the configuration on standard input.
set -e
kubeadm=$1 socket=$2
shift 2
cri() { crictl --runtime-endpoint "unix://$socket" --image-endpoint "unix://$socket" "$@"; }
present() {
	if command -v crictl >/dev/null; then
		cri inspecti -q "$1" >/dev/null 2>&1
	else
		ctr --address "$socket" -n k8s.io images ls -q 2>/dev/null | grep -qxF -e "$1"
	fi
}
config=$(mktemp)
trap 'rm -f "$config"' EXIT
cat >"$config"
for image; do
	if present "$image"; then continue; fi
	if command -v crictl >/dev/null; then
		cri pull "$image" >/dev/null
		continue
	fi
	"$kubeadm" config images pull --config "$config" >/dev/null
	if command -v ctr >/dev/null && ! present "$image"; then
		echo "$image is not among kubeadm's own images, and without crictl it cannot be pulled" >&2
		exit 1
	fi
done
