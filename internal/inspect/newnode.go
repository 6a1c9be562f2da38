package inspect

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/kubectlcp/kubectl-cp/internal/distro/kubeadm"
	"github.com/kubectlcp/kubectl-cp/internal/distro/nodetemplate"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// NewNode reads the peers as they run now, and returns what a joining host is to become.
func (in Inspector) NewNode(ctx context.Context, t plan.Target, config *kubeadm.Config) (*kubeadm.NewNode, error) {
	facts := in.Clients.Facts(t.Name)
	if facts == nil {
		return nil, errors.New("the host cannot be read over SSH")
	}
	registration, err := in.recordedRegistration(ctx, t)
	if err != nil {
		return nil, err
	}
	peers, err := in.readPeers(ctx, config)
	if err != nil {
		return nil, err
	}
	input := in.templateInput(ctx, peers, registration)
	if len(input.Models) == 0 {
		return nil, errors.New("none of the nodes that it is to resemble can be read over SSH")
	}
	input.Cluster = config.Cluster()
	input.Joiner = nodetemplate.Host{Name: t.Name, Address: t.Address, Addresses: facts.Addresses}
	input.InitialCluster = in.initialCluster(t)
	input.KeepsKubelet = t.Worker
	input.Patches, err = in.readPatches(ctx, t)
	if err != nil {
		return nil, err
	}
	template, err := nodetemplate.Build(input)
	if err != nil {
		return nil, err
	}
	model := peers[slices.IndexFunc(peers, func(p kubeadm.Peer) bool { return p.Name == input.Models[0].Name })]
	node := &kubeadm.NewNode{
		Host:     input.Joiner,
		Template: template,
		Labels:   registration.Labels,
		Taints:   TaintsOf(registration),
		APIPort:  in.Snapshot.Node(model.Name).APIPort,
		NodeIP:   nodeIP(input.Joiner, model),
		PKILink:  model.PKILink,
		Worker:   t.Worker,
	}
	for _, member := range in.Snapshot.Etcd.Endpoints {
		node.DatabaseSize = max(node.DatabaseSize, member.DBSize)
	}
	found, err := Ask(ctx, in.SSH(t), Questions("socket", append(kubeadm.CRISockets(), model.CRISocket)...)...)
	node.CRISocket = chooseCRISocket(model.CRISocket, found)
	node.HostsEntry = hostsEntry(config.EndpointHost(), input.Joiner, model)
	return node, err
}

// recordedRegistration decides anew for a record that has none.
func (in Inspector) recordedRegistration(ctx context.Context, t plan.Target) (*plan.Registration, error) {
	if t.Registration != nil {
		return t.Registration, nil
	}
	nodes, err := in.ListNodes(ctx)
	if err != nil {
		return nil, err
	}
	return in.Registration(ctx, t, nodes)
}

// readPeers returns the healthy nodes, those that stay first.
func (in Inspector) readPeers(ctx context.Context, config *kubeadm.Config) ([]kubeadm.Peer, error) {
	targets := slices.DeleteFunc(in.Readable(in.Targets.Staying, in.Targets.Leaving), func(t plan.Target) bool {
		return in.Clients.Facts(t.Name).StaticPod(kube.APIServer) == nil || in.Snapshot.Node(t.Name) == nil
	})
	peers := make([]kubeadm.Peer, len(targets))
	var reads errgroup.Group
	for i, t := range targets {
		reads.Go(func() (err error) {
			facts := in.Clients.Facts(t.Name)
			identity := nodetemplate.Host{Name: t.Name, Address: t.Address, Addresses: facts.Addresses}
			advertised := kube.Flag(facts.StaticPod(kube.APIServer), "advertise-address")
			if slices.Contains(facts.Addresses, advertised) {
				identity.Address = advertised
			}
			peers[i], err = kubeadm.ReadPeer(ctx, in.SSH(t), config, identity, facts.Manifests)
			// A virtual address is on this host only for the moment.
			virtual := append(kubeadm.HostsAddresses(peers[i].HostsFile, config.EndpointHost()), config.EndpointHost())
			virtual = append(virtual, nodetemplate.VirtualAddresses(facts.Manifests)...)
			peers[i].Addresses = slices.DeleteFunc(slices.Clone(facts.Addresses), func(address string) bool {
				return slices.Contains(virtual, address)
			})
			return err
		})
	}
	return peers, reads.Wait()
}

// templateInput takes the nodes that stay as models. A node that leaves may be leaving because it differs.
func (in Inspector) templateInput(
	ctx context.Context, peers []kubeadm.Peer, registration *plan.Registration,
) nodetemplate.Input {
	models := plan.Names(in.Readable(in.Targets.Staying))
	if len(models) == 0 {
		models = plan.Names(in.Targets.Leaving)
	}
	if registration.Like != "" {
		models = []string{registration.Like}
	}
	input := nodetemplate.Input{
		ReadFiles: func(peer string, paths []string) (map[string]nodetemplate.File, error) {
			return kubeadm.ReadFiles(ctx, in.SSH(*in.Targets.Find(peer)), paths)
		},
	}
	for _, peer := range peers {
		if slices.Contains(models, peer.Name) {
			input.Models = append(input.Models, peer.Peer)
		} else {
			input.Others = append(input.Others, peer.Peer)
		}
		if peer.Name == registration.Replaces && registration.Like == "" {
			input.Predecessor = &peer.Peer
		}
	}
	return input
}

// initialCluster lists the members that the joiner will find. etcd compares only their peer URLs.
func (in Inspector) initialCluster(t plan.Target) []string {
	var entries []string
	taken := []string{"", t.Name}
	for _, member := range in.Snapshot.Membership().Members {
		if cluster.PointsAt(member.PeerURLs, []string{t.Address}) {
			continue
		}
		// Names may repeat or be empty, and etcd would take the URLs of two such members for those of one.
		name := member.Name
		if slices.Contains(taken, name) {
			name = member.ID.String()
		}
		taken = append(taken, name)
		for _, url := range member.PeerURLs {
			entries = append(entries, name+"="+url)
		}
	}
	return entries
}

func (in Inspector) readPatches(ctx context.Context, t plan.Target) (map[string][]byte, error) {
	if in.Join.Patches == "" {
		return nil, nil
	}
	found, err := Ask(ctx, in.SSH(t), "exists="+in.Join.Patches)
	if err != nil {
		return nil, err
	}
	if found.One("exists="+in.Join.Patches) == "" {
		return nil, fmt.Errorf("it lacks %s, which --patches names", in.Join.Patches)
	}
	files, err := kubeadm.ReadFiles(ctx, in.SSH(t), []string{path.Clean(in.Join.Patches) + "/"})
	patches := map[string][]byte{}
	for name, file := range files {
		patches[path.Base(name)] = file.Content
	}
	return patches, err
}

// nodeIP gives the joiner an address of each IP family that its peer's kubelet is told to use.
func nodeIP(joiner nodetemplate.Host, model kubeadm.Peer) string {
	ofModel := model.KubeletArgs["node-ip"]
	if ofModel == "" && len(joiner.Addresses) > 1 {
		return joiner.Address
	}
	var addresses []string
	for address := range strings.SplitSeq(ofModel, ",") {
		own := model.MapAddresses(address, joiner)
		parsed, err := netip.ParseAddr(own)
		if err == nil && (parsed.IsUnspecified() || slices.Contains(joiner.Addresses, own)) {
			addresses = append(addresses, own)
		}
	}
	return strings.Join(addresses, ",")
}

// chooseCRISocket prefers the peer's runtime, and otherwise takes the host's only one.
func chooseCRISocket(ofPeer string, found Answers) string {
	present := slices.DeleteFunc(kubeadm.CRISockets(), func(socket string) bool {
		return found.One("socket="+socket) == ""
	})
	if found.One("socket="+ofPeer) == "" && len(present) == 1 {
		return present[0]
	}
	return ofPeer
}

// hostsEntry follows a peer that resolves the endpoint by its /etc/hosts. Where that leads to the peer
// itself, as under KubeKey, the joiner must use the peer until it has an apiserver of its own.
func hostsEntry(name string, joiner nodetemplate.Host, model kubeadm.Peer) kubeadm.HostsEntry {
	entry := kubeadm.HostsEntry{KubeKeyBlock: model.HasKubeKeyBlock()}
	if name == "localhost" {
		return entry
	}
	for _, address := range kubeadm.HostsAddresses(model.HostsFile, name) {
		own := address
		if address == model.Address && name != model.Name {
			own = joiner.Address
		}
		entry.Joined = append(entry.Joined, own)
		if own == address && !IsLoopback(address) {
			entry.WhileJoining = append(entry.WhileJoining, address)
		}
	}
	if len(entry.Joined) > 0 && len(entry.WhileJoining) == 0 {
		entry.WhileJoining = []string{model.Address}
	}
	return entry
}

// IsLoopback reports whether an address or a name always leads to the host itself.
func IsLoopback(address string) bool {
	parsed, err := netip.ParseAddr(address)
	return address == "localhost" || err == nil && parsed.IsLoopback()
}
