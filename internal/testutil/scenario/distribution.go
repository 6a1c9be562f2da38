package scenario

import (
	"slices"
	"time"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// applyToDistribution reads the lines that follow "managed", for a control plane that kubeadm did not make:
//
//	distribution NAME [N]       with N sound servers, s1 to sN, that show what those of NAME do
//	server-silent NAME SECONDS  its kubelet does not answer, and last renewed its Leases so long ago
//	server-member NAME STATE    voter, learner, unhealthy or absent; none for a server without etcd
//	server-service NAME STATE   the state of its systemd unit
//	database MIB, read-takes MILLISECONDS, leaders-silent SECONDS
func (c *Cluster) applyToDistribution(verb string, args []string) bool {
	server := func(s *cluster.Snapshot) *cluster.Server {
		servers := s.Distribution.Servers
		return &servers[slices.IndexFunc(servers, func(s cluster.Server) bool { return s.Name == args[0] })]
	}
	ago := func(seconds string) time.Time { return Now().Add(-time.Duration(number(seconds)) * time.Second) }
	detail := map[string]func(*cluster.Snapshot){
		"distribution": func(s *cluster.Snapshot) {
			s.Distribution = soundDistribution(cluster.DistributionName(args[0]), number(append(args, "0")[1]))
			s.Etcd.External = true
			s.Leases = []cluster.Lease{*freshLease("kube-controller-manager", 15), *freshLease("kube-scheduler", 15)}
		},
		"server-silent": func(s *cluster.Snapshot) {
			silent := server(s)
			silent.Kubelet = result(cluster.NoResponse)
			for _, lease := range []*cluster.Lease{silent.Heartbeat, silent.Controller} {
				if lease != nil {
					lease.Renewed = ago(args[1])
				}
			}
		},
		"server-member": func(s *cluster.Snapshot) {
			server(s).Member = &cluster.Condition{State: cluster.MemberState(args[1]), Message: "as it says"}
			if args[1] == "none" {
				server(s).Member, server(s).RunsEtcd = nil, false
			}
		},
		"server-service": func(s *cluster.Snapshot) {
			server(s).Service = &cluster.Service{Unit: "k3s", State: args[1]}
		},
		"database": func(s *cluster.Snapshot) { s.Distribution.DBSize = int64(number(args[0])) << 20 },
		"read-takes": func(s *cluster.Snapshot) {
			s.Distribution.ReadLatency = new(time.Duration(number(args[0])) * time.Millisecond)
		},
		"leaders-silent": func(s *cluster.Snapshot) {
			for i := range s.Leases {
				s.Leases[i].Renewed = ago(args[0])
			}
		},
	}[verb]
	if detail != nil {
		c.details = append(c.details, detail)
	}
	return detail != nil
}

func freshLease(name string, seconds time.Duration) *cluster.Lease {
	return &cluster.Lease{Component: name, Holder: "s1", Renewed: Now(), Duration: seconds * time.Second}
}

func soundDistribution(name cluster.DistributionName, servers int) *cluster.Distribution {
	d := &cluster.Distribution{Name: name}
	for _, host := range []string{"s1", "s2", "s3", "s4", "s5"}[:servers] {
		server := cluster.Server{Node: cluster.Node{Name: host}, RunsAPIServer: true}
		if name == cluster.K0s {
			server.Controller = freshLease("k0s-ctrl-"+host, 60)
		} else {
			server.UID, server.Kubelet, server.Heartbeat = "uid-"+host, ok(), freshLease(host, 40)
		}
		if name == cluster.K0s || name == cluster.K3s {
			server.RunsEtcd, server.Member = true, &cluster.Condition{State: cluster.MemberVoter}
		}
		d.Servers = append(d.Servers, server)
	}
	return d
}
