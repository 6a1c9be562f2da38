package action

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/distro/hostfacts"
	"github.com/kubectlcp/kubectl-cp/internal/host"
	"github.com/kubectlcp/kubectl-cp/internal/inspect"
	"github.com/kubectlcp/kubectl-cp/internal/inventory"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
	"github.com/kubectlcp/kubectl-cp/internal/plan"
	"github.com/kubectlcp/kubectl-cp/internal/plan/restore"
	"github.com/kubectlcp/kubectl-cp/internal/prose"
	"github.com/kubectlcp/kubectl-cp/internal/retry"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
	"github.com/kubectlcp/kubectl-cp/pkg/lb"
)

// These steps follow the start of a restored control plane.

// replaceBackends adds before it removes, so that the pool is never empty.
func (t task) replaceBackends(ctx context.Context) error {
	spec := t.restoreSpec()
	t.findWorkers(ctx)
	added, vacated := restore.Targets(spec.NewNodes()), spec.VacatedAddresses()
	if t.Balancer == nil {
		t.op.Status.Notef("No load balancer is known. If you have one, leave only %s in it.",
			prose.ShortList(plan.Names(restore.Targets(spec.Nodes()))))
		return nil
	}
	pool, err := t.Balancer.Read(ctx)
	if err != nil {
		return fmt.Errorf("%w; to go on without the load balancer, add --lb none", err)
	}
	port := t.snapshot.Nodes[0].APIPort
	for _, target := range slices.Concat(added, vacated) {
		node := &cluster.Node{Name: target.Name, Addresses: []string{target.Address}, APIPort: port}
		backend, inPool := lb.BackendOf(pool, node)
		switch {
		case slices.ContainsFunc(added, func(t plan.Target) bool { return t.Address == target.Address }):
			err = t.Balancer.Set(ctx, backend, lb.Up)
		case inPool:
			err = t.Balancer.Set(ctx, backend, lb.Absent)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findWorkers takes the workers from the Nodes, if no file lists them and the API was down when this run began.
func (t task) findWorkers(ctx context.Context) {
	if t.Hosts.Inventory.Format == inventory.Discovered && len(t.Hosts.Inventory.Workers) == 0 {
		t.Hosts.DiscoverWorkers(ctx, t.API)
	}
}

// reconcileNodes makes the control-plane Nodes those of the hosts. The data may be from before a host joined or left.
func (t task) reconcileNodes(ctx context.Context) error {
	spec, nodes := t.restoreSpec(), t.API.Conn().CoreV1().Nodes()
	staying := restore.Targets(spec.Nodes())
	if err := t.dropRestoredRecord(ctx); err != nil {
		return err
	}
	list, err := nodes.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range list.Items {
		isLeaving := slices.ContainsFunc(spec.LeavingNodes(), func(t plan.Target) bool { return isNodeOf(&node, t) })
		if isLeaving && !slices.ContainsFunc(staying, func(t plan.Target) bool { return isCurrentNodeOf(&node, t) }) {
			only := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(node.UID))}
			if err := nodes.Delete(ctx, node.Name, only); err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
	}
	for _, target := range staying {
		i := slices.IndexFunc(list.Items, func(node corev1.Node) bool { return isCurrentNodeOf(&node, target) })
		if i < 0 {
			return retry.InProgress("the kubelet on %s has not registered its Node", target.Name)
		}
		if err := t.register(ctx, &list.Items[i], target.Registration); err != nil {
			return err
		}
	}
	return nil
}

// dropRestoredRecord deletes the record of the operation that took the backup, as an upgrade does before its first
// step. cp-health would otherwise tell the operator to finish what the restore was meant to take back.
func (t task) dropRestoredRecord(ctx context.Context) error {
	const name = "kubectl-cp"
	spec, leases := t.restoreSpec(), t.API.Conn().CoordinationV1().Leases(metav1.NamespaceSystem)
	if spec.Source.Location == "" {
		return nil
	}
	lease, err := leases.Get(ctx, name, metav1.GetOptions{})
	if err == nil && lease.CreationTimestamp.Time.Before(spec.Confirmed()) {
		only := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(lease.UID))}
		if err = leases.Delete(ctx, name, only); err == nil {
			t.op.Status.Notef("The backup was taken during an operation of kubectl-cp, whose record has been deleted.")
		}
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// isNodeOf goes by an address only for a control-plane Node, since a worker may have been given that address since.
func isNodeOf(node *corev1.Node, t plan.Target) bool {
	_, isControlPlane := node.Labels[kube.ControlPlaneRole]
	return node.Name == t.Name || isControlPlane && hasAddress(node, t.Address)
}

// isCurrentNodeOf tells the Node of a host from that of an earlier host at the same address.
func isCurrentNodeOf(node *corev1.Node, t plan.Target) bool {
	return node.Name == t.Name || hasAddress(node, t.Address) && node.Status.NodeInfo.MachineID == t.MachineID
}

func hasAddress(node *corev1.Node, address string) bool {
	return slices.ContainsFunc(node.Status.Addresses, func(a corev1.NodeAddress) bool { return a.Address == address })
}

// register gives a Node the role and the taints that its kubelet may not.
func (t task) register(ctx context.Context, node *corev1.Node, registration *plan.Registration) error {
	_, hasRole := node.Labels[kube.ControlPlaneRole]
	if hasRole {
		return nil
	}
	labels := map[string]string{kube.ControlPlaneRole: ""}
	if registration != nil {
		maps.Copy(labels, registration.Labels)
		for _, taint := range inspect.TaintsOf(registration) {
			if !slices.ContainsFunc(node.Spec.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&taint) }) {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
		}
	}
	maps.Copy(labels, node.Labels)
	node.Labels = labels
	_, err := t.API.Conn().CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	return err
}

// restartKubelets goes by the hosts and not by the Nodes: a worker that is newer than the data has no Node, and only
// a restart registers one. A kubelet that is left out lists everything again all the same.
func (t task) restartKubelets(ctx context.Context) error {
	const atOnce = 10 // A bastion's sshd drops more logins than that.
	t.findWorkers(ctx)
	own := func(name string) bool {
		return slices.ContainsFunc(t.restoreSpec().Hosts, func(h restore.Host) bool { return h.Host == name }) ||
			slices.ContainsFunc(t.restoreSpec().Lost, func(lost restore.Lost) bool { return lost.Name == name })
	}
	var mu sync.Mutex
	var missed []string
	var all errgroup.Group
	all.SetLimit(atOnce)
	workers := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(t.Hosts.Inventory.Workers))), own)
	for _, name := range workers {
		h := t.Hosts.SSH(name)
		all.Go(func() error {
			if restartKubelet(ctx, h, t.restoreSpec().CA) != nil {
				mu.Lock()
				defer mu.Unlock()
				missed = append(missed, name)
			}
			return nil
		})
	}
	_ = all.Wait()
	if len(missed) > 0 {
		slices.Sort(missed)
		t.op.Status.Notef("The kubelet could not be restarted over SSH on %s. "+
			"Do that if a Node is missing or not Ready.", prose.ShortList(missed))
	}
	return nil
}

func restartKubelet(ctx context.Context, h *host.Host, ca string) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	facts, err := hostfacts.Gather(ctx, h)
	if err != nil || facts.CA != ca || facts.KubeletServer == "" {
		return err
	}
	_, err = host.Verified{Host: h, MachineID: facts.MachineID}.Change(ctx,
		host.Command{Script: "systemctl try-restart kubelet"})
	return err
}

func (t task) verifyRestore(ctx context.Context) error {
	secrets := t.API.Conn().CoreV1().Secrets(metav1.NamespaceAll)
	// A list fails if any Secret in it cannot be decrypted.
	for options := (metav1.ListOptions{Limit: 500}); ; {
		page, err := secrets.List(ctx, options)
		if err != nil {
			return fmt.Errorf("read the Secrets: %w", err)
		}
		if options.Continue = page.Continue; page.Continue == "" {
			break
		}
	}
	if t.Restore.Endpoint == nil {
		return nil
	}
	err := until(ctx, 10*time.Second, "the kubeconfig's endpoint serves", func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, t.Timeout)
		defer cancel()
		return kube.Read(ctx, t.Restore.Endpoint, func(ctx context.Context, conn *kube.Conn) (bool, error) {
			if answer := conn.Readyz(ctx); !answer.OK() {
				return false, errors.New(answer.Cause)
			}
			return true, nil
		})
	})
	// The endpoint may be a host that is gone, or a name or a virtual IP that only the operator can move.
	if err != nil {
		t.op.Status.Notef("The API is up on %s, but not at your kubeconfig's %s. Point that at a node that is left.",
			prose.ShortList(plan.Names(restore.Targets(t.restoreSpec().Nodes()))), t.Restore.Endpoint.Server())
	}
	return nil
}
