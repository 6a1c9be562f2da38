package etcddata

import (
	"cmp"
	"context"
	"net/url"
	"strconv"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

func (h Host) hasPods() bool {
	return h.facts.AnyStaticPod(kube.APIServer) != nil || h.DataDir != "" && !h.Service
}

// StopAPIServer stops the kubelet, the apiserver, the controller manager and the scheduler. Neither they nor a
// member's pod start again before [Host.StartPods], even if the host reboots. Other pods run on.
func (h Host) StopAPIServer(ctx context.Context) error {
	if !h.hasPods() {
		return nil
	}
	return h.change(ctx, "stop_pods", kube.APIServer, kube.ControllerManager, kube.Scheduler, kube.Etcd)
}

// StopMember comes after [Host.StopAPIServer]. ownData is true if what is staged is a copy of this member's data.
func (h Host) StopMember(ctx context.Context, ownData bool) error {
	if h.DataDir == "" {
		return nil
	}
	return h.change(ctx, "stop_member", strconv.FormatBool(h.Service), strconv.FormatBool(ownData))
}

// StartService starts a member that systemd runs, and does not wait for its quorum.
func (h Host) StartService(ctx context.Context) error {
	if !h.Service {
		return nil
	}
	return h.change(ctx, "start_service")
}

// StartPods undoes [Host.StopAPIServer].
func (h Host) StartPods(ctx context.Context) error {
	if !h.hasPods() {
		return nil
	}
	return h.change(ctx, "start_pods")
}

// Listens reports whether the member has opened its port for peers. The error says why not.
func (h Host) Listens(ctx context.Context) (bool, error) {
	address, err := url.Parse(cmp.Or(h.PeerURLs...))
	if err != nil {
		return false, err
	}
	conn, err := h.DialContext(ctx, "tcp", address.Host)
	if err != nil {
		return false, err
	}
	_ = conn.Close()
	return true, nil
}

// Swap puts the data that a restore has staged in the place of the present data, which it keeps.
func (h Host) Swap(ctx context.Context, id string) error { return h.change(ctx, "swap", id) }

// PutBack undoes [Host.Stage] and [Host.Swap]. No member may have run on the new data.
func (h Host) PutBack(ctx context.Context, id string) error { return h.change(ctx, "put_back", id) }

// NoteLost records the members that the cluster has gone on without, by which cp-health knows one that returns.
func (h Host) NoteLost(ctx context.Context, peerURLs []string) error {
	if len(peerURLs) == 0 {
		return nil
	}
	return h.change(ctx, "note_lost", append([]string{hostfacts.LostMembersFile}, peerURLs...)...)
}
