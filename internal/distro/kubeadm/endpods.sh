#!/bin/sh
# Ends the control plane's processes while no kubelet runs, and then starts the kubelet. With $1, etcd is ended too.
# A kubelet would leave those that it does not recognize until it has heard from the API. Their successors could not
# listen meanwhile, and it would then kill them just as the node has begun to serve.
end() {
	for program; do restart "$program"; done
	# An apiserver has a minute to finish its requests.
	for _ in $(seq 700); do
		[ -n "$(for program; do pids_of "$program"; done)" ] || return 0
		sleep 0.1
	done
}

trap '' HUP PIPE
trap 'systemctl daemon-reload; systemctl start kubelet || true' EXIT
systemctl stop kubelet
end kube-controller-manager kube-scheduler kube-apiserver
if [ -n "$1" ]; then end etcd; fi
