package observe

import (
	"testing"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// The last host of three has no other hosts to try its connections on, so its member's word takes their place.
func TestALoneSurvivorConfirmsSilenceOnlyIfItsMemberHasNoLeader(t *testing.T) {
	silent := cluster.ProbeResult{State: cluster.NoResponse, Reason: cluster.ReasonTimeout}
	for name, test := range map[string]struct {
		leader        cluster.ID
		silentToPeer  bool
		wantConfirmed bool
	}{
		"it cannot connect, and has no leader":    {0, true, true},
		"it has a leader, so a firewall may drop": {2, true, false},
		"it connects, so the host is only slow":   {0, false, false},
	} {
		survivor := cluster.Endpoint{Host: "cp1", Answer: cluster.ProbeResult{State: cluster.OK}, Leader: test.leader}
		ob := &observation{
			allHosts: []*hostInfo{{name: "cp2", silentToPeer: test.silentToPeer}},
			snapshot: &cluster.Snapshot{
				Hosts: []cluster.Host{{Name: "cp2", SSH: silent}},
				Etcd:  cluster.Etcd{Endpoints: []cluster.Endpoint{survivor}},
			},
		}
		ob.confirmFailures()
		if confirmed := len(ob.unconfirmed) == 0; confirmed != test.wantConfirmed {
			t.Errorf("%s: confirmed is %t", name, confirmed)
		}
	}
}

// An apiserver's check of etcd begins to fail some seconds after its member falls silent, often during the retry.
func TestASilentMemberExplainsAFailedCheckOfEtcdOnceItIsConfirmed(t *testing.T) {
	silent := cluster.ProbeResult{State: cluster.NoResponse, Reason: cluster.ReasonTimeout}
	node := cluster.Node{Name: "cp3", Kubelet: cluster.ProbeResult{State: cluster.OK}}
	node.APIServer.Probe = cluster.ProbeResult{State: cluster.Failed, Reason: cluster.ReasonEtcdCheckFailed}
	for _, memberWasRetried := range []bool{false, true} {
		ob := &observation{
			alone:   true,
			retried: map[probeKey]bool{{"cp3", kindMember}: memberWasRetried},
			snapshot: &cluster.Snapshot{
				Nodes: []cluster.Node{node},
				Etcd:  cluster.Etcd{Endpoints: []cluster.Endpoint{{Host: "cp3", Answer: silent}}},
			},
		}
		ob.confirmFailures()
		if needsRetry := ob.unconfirmed[probeKey{"cp3", kindAPIServer}]; needsRetry == memberWasRetried {
			t.Errorf("the member was retried: %t; the apiserver needs a retry: %t", memberWasRetried, needsRetry)
		}
	}
}
