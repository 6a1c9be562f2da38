#!/bin/sh
# Functions that restart the whole control plane of a host. They follow components.sh.

# end stops the programs in its further arguments. Those that are left after $1 tenths of a second are killed.
end() {
	tenths=$1
	shift
	for program; do restart "$program"; done
	for _ in $(seq "$tenths"); do
		left=$(for program; do pids_of "$program"; done)
		[ -n "$left" ] || return 0
		sleep 0.1
	done
	for pid in $left; do kill -KILL "$pid" 2>/dev/null || true; done
}

# end_static_pods ends the control plane's processes while no kubelet runs, and has the kubelet started when the script
# exits. With $1, etcd is ended too.
# A kubelet would leave those that it does not recognize until it has heard from the API. Their successors could not
# listen meanwhile, and it would then kill them just as the node has begun to serve.
end_static_pods() {
	trap '' HUP PIPE
	trap 'systemctl daemon-reload; systemctl start kubelet || true' EXIT
	systemctl stop kubelet
	# An apiserver that still runs is the only one, so nothing serves while it waits a minute for its watches.
	end 80 kube-controller-manager kube-scheduler kube-apiserver
	if [ -n "$1" ]; then end 700 etcd; fi
}
