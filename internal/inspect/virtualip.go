package inspect

import (
	"context"
	"errors"
	"slices"

	"github.com/kubectlcp/kubectl-cp/internal/endpoint/vip"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
)

// VIPHost returns a host of the Snapshot for work on the virtual IP.
func (in Inspector) VIPHost(name string) (vip.Host, error) {
	listed, facts := in.Snapshot.Host(name), in.Clients.Facts(name)
	if in.Snapshot.VirtualIP == nil || listed == nil || facts == nil {
		return vip.Host{}, errors.New("the virtual IP's manager on " + name + " cannot be read over SSH")
	}
	ssh := host.Verified{Host: in.Clients.Hosts.SSH(listed.InventoryName), MachineID: listed.MachineID}
	return vip.Host{Name: name, Address: plan.Bind(in.Snapshot, name).Address, Facts: facts, SSH: ssh}, nil
}

// VIPPeers returns the other hosts that are set up to hold the virtual IP, those that leave last.
func (in Inspector) VIPPeers(name string) []vip.Host {
	var staying, leaving []vip.Host
	for _, c := range in.Snapshot.VirtualIP.Candidates {
		peer, err := in.VIPHost(c.Host)
		switch {
		case err != nil || c.Host == name:
		case plan.Includes(in.Targets.Leaving, c.Host):
			leaving = append(leaving, peer)
		default:
			staying = append(staying, peer)
		}
	}
	return slices.Concat(staying, leaving)
}

// VIPSetup reads the peers as they run now, and returns the keepalived and HAProxy that a joining host is to get.
func (in Inspector) VIPSetup(ctx context.Context, t plan.Target) (*vip.Setup, error) {
	joiner, err := in.VIPHost(t.Name)
	if err != nil {
		return nil, err
	}
	return vip.NewSetup(ctx, in.Snapshot, joiner, in.VIPPeers(t.Name))
}
