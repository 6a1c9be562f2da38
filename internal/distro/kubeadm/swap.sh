#!/bin/sh
# Replaces the manifests of the components in the arguments after $2: those in the directory $1 with those in $2.
# A manifest stays among the stopped ones if it is there. If one is neither, it exits with 3, and changes nothing.
# It follows components.sh and endpods.sh.
# shellcheck disable=SC2154 # components.sh sets the other variables.
set -e
from=$1 to=$2
shift 2
live() {
	if [ -e "$stopped/$1.yaml" ]; then echo "$stopped/$1.yaml"; else echo "$manifests/$1.yaml"; fi
}
has_ended() { [ -z "$(pids_of "$component" "")" ]; }
same() { [ -f "$1" ] && [ -f "$2" ] && [ "$(cat "$1")" = "$(cat "$2")" ]; }

stop_member() {
	if [ -e "$stopped/kube-apiserver.yaml" ]; then
		# If the power fails meanwhile, whatever starts the apiserver again starts etcd too.
		mv "$manifests/etcd.yaml" "$stopped/"
		within 60 has_ended
		within 8 pod_is_gone
	else
		# An apiserver whose etcd is gone lets each of the kubelet's calls time out, and so delays the start by a minute.
		end_static_pods etcd
	fi
}

for component; do
	file=$(live "$component")
	if ! same "$file" "$from/$component.yaml" && ! same "$file" "$to/$component.yaml"; then
		echo "$file has been edited since the upgrade read it" >&2
		exit 3
	fi
done
for component; do
	file=$(live "$component")
	if same "$file" "$to/$component.yaml"; then continue; fi
	if [ "$component" = etcd ] && [ "$file" != "$stopped/etcd.yaml" ]; then stop_member; fi
	file=$(live "$component")
	# The kubelet ignores a name that begins with a dot.
	install -m 600 "$to/$component.yaml" "${file%/*}/.kubectl-cp.new"
	sync "${file%/*}/.kubectl-cp.new"
	mv -f "${file%/*}/.kubectl-cp.new" "$file"
	echo "$component"
done
if [ "$1" = etcd ] && [ -e "$stopped/etcd.yaml" ]; then mv "$stopped/etcd.yaml" "$manifests/"; fi
