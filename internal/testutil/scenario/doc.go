// Package scenario builds Snapshots for tests, from lines that an operator can read.
//
// A [Cluster] holds what is true. [Cluster.Snapshot] works out what an observer would see of it:
// an apiserver whose member is cut off is not ready, and a host that is off is still a Ready Node.
//
// The first line makes a healthy cluster. Its nodes are cp1 (the oldest, and the leader) to cpN,
// at 10.0.0.11 onwards; external members are e1 to eM, at 10.0.0.101 onwards.
//
//	stacked N              kubeadm, with etcd on the nodes
//	external N M           kubeadm, with M etcd hosts
//	capi N [M]             Cluster API; the Machine of cp1 is m-cp1
//	etcd M                 only --etcd-endpoints
//	managed                an API that shows no control plane
//
// Hosts:
//
//	inventory              every host is read over SSH
//	spare NAME...          inventory hosts that run nothing; names that begin with e are for etcd
//	join NAME              a new, healthy node or etcd host
//	leave NAME             it is gone, with its member, Node and Machine
//	zones ZONE...          the nodes' zones, in order
//	address HOST IP
//	name HOST NAME         its member's name
//	leader HOST
//	colocate HOST          the node also runs an external member
//	cordoned HOST
//	reset HOST             kubeadm reset has run there
//
// Faults:
//
//	off HOST               nothing on it answers
//	cut HOST               its member is cut off from its peers
//	stop HOST PROCESS      etcd, kubelet, apiserver, controller-manager, scheduler or sshd
//	remove-pod HOST PROCESS
//	crash HOST PROCESS     a crash loop
//	unseen HOST PROCESS    the probe did not reach it
//	repair HOST            undoes the faults above
//	vanish HOST            the host, its Node and its Machine are gone, and its member is left
//	no-node HOST, no-member HOST, no-machine HOST
//	learner HOST           its member has no vote yet
//	unstarted IP [voter]   a learner, or a voter, that was added and never ran
//	wipe HOST [new-id]     its member lost its data, and leads a cluster of itself
//	api refused|silent     the endpoint serves nothing
//
// Cluster API:
//
//	replicas N, paused, busy, topology, gitops TOOL
//	mark HOST [by-hand], hold HOST, release HOST, hook HOST, deleting HOST
//
// The load balancer:
//
//	balancer               one that serves every node so far, and checks /readyz
//	backend HOST|IP STATE  up, down, failing, partial or absent
//	drained HOST           its Node records a drain, until undrained HOST
//	monitor TCP|none
//	balancer-unread
//
// A virtual IP, which shows only with an inventory:
//
//	keepalived HOLDER [proxied] [unicast], kube-vip HOLDER [daemonset]
//	vip-manager HOST STATE running, stopped, released or none
//	vip-priority HOST N, proxy-down HOST
//	vip-rival HOST         it has the address too
//
// The remaining lines change one detail of the Snapshot each; details.go lists them.
// setup.go lists those about flags, keys, credentials and load.
package scenario
