package cluster

// RouteKind is a way of reaching an etcd member.
type RouteKind string

// The kinds of [Route].
const (
	RouteDirect      RouteKind = "Direct"
	RoutePortForward RouteKind = "PortForward"
	RouteSSH         RouteKind = "SSH"
	// RouteExec runs etcdctl in an etcd pod, so it cannot carry a stream such as a snapshot.
	RouteExec RouteKind = "Exec"
)

// Route is how an etcd member was reached.
type Route struct {
	Kind RouteKind `json:"kind"`
	// Host relays the request, for [RouteSSH] and [RouteExec]. It need not be the member's own host.
	Host string `json:"host,omitempty"`
	// Pod is where etcdctl runs, for [RouteExec].
	Pod string `json:"pod,omitempty"`
}

// String describes the route for people.
func (r Route) String() string {
	switch r.Kind {
	case RouteDirect:
		return "direct"
	case RoutePortForward:
		return "port-forward"
	case RouteSSH:
		return "ssh to " + r.Host
	case RouteExec:
		return "etcdctl in " + r.Pod
	}
	return ""
}
