package kubeadm

import (
	"context"
	_ "embed" // For the script.
	"slices"
	"strings"

	"github.com/kubectlcp/kubectl-cp/internal/host"
)

//go:embed hosts.sh
var hostsScript string

// KubeKeyMarker begins and ends the block of /etc/hosts that KubeKey rewrites for the endpoint.
const KubeKeyMarker = "# kubekey kubernetes control_plane_endpoint"

// HostsEntry is how /etc/hosts resolves the cluster's endpoint on a new node.
type HostsEntry struct {
	// WhileJoining are the addresses until its own apiserver runs, and Joined the ones from then on.
	WhileJoining, Joined []string
	// KubeKeyBlock is true if the entry stands between KubeKey's markers.
	KubeKeyBlock bool
}

// HostsAddresses returns the addresses that the text of an /etc/hosts gives for a name.
func HostsAddresses(hosts, name string) []string {
	var addresses []string
	for line := range strings.Lines(hosts) {
		line, _, _ = strings.Cut(line, "#")
		fields := strings.Fields(line)
		isName := func(field string) bool { return strings.EqualFold(field, name) }
		if len(fields) > 1 && slices.ContainsFunc(fields[1:], isName) {
			addresses = append(addresses, fields[0])
		}
	}
	return addresses
}

// HasKubeKeyBlock reports whether KubeKey keeps the peer's entry for the endpoint.
func (p Peer) HasKubeKeyBlock() bool { return strings.Contains(p.HostsFile, KubeKeyMarker) }

func (e HostsEntry) write(ctx context.Context, h host.Verified, name string, addresses []string) error {
	if len(addresses) == 0 {
		return nil
	}
	return HostsUpdate{Name: name, Addresses: addresses, KubeKeyBlock: e.KubeKeyBlock}.Apply(ctx, h)
}

// HostsUpdate replaces the entries for one name in a host's /etc/hosts, and in its pods' copies of that file.
type HostsUpdate struct {
	Name      string
	Addresses []string
	// KubeKeyBlock puts the entries between KubeKey's markers.
	KubeKeyBlock bool
	// Root is put before the paths of the files. It is empty except in tests.
	Root string
}

// Apply makes the change.
func (u HostsUpdate) Apply(ctx context.Context, h host.Verified) error {
	var lines []string
	for _, address := range u.Addresses {
		lines = append(lines, address+" "+u.Name)
	}
	if u.KubeKeyBlock {
		lines = slices.Concat([]string{KubeKeyMarker + " BEGIN"}, lines, []string{KubeKeyMarker + " END"})
	}
	pods := u.Root + "/var/lib/kubelet/pods"
	args := []string{u.Name, KubeKeyMarker, strings.Join(lines, "\n"), u.Root + hostsFile, pods}
	_, err := h.Change(ctx, host.Command{Script: hostsScript, Args: args})
	return err
}
