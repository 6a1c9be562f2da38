package handover

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// lockedGate lets one pod at a time through a gateOnly policy, whichever workload it belongs to. Each of Kafka's node
// pools is a workload of its own, and two brokers that asked at once would both be told that it is safe.
type lockedGate struct {
	application
	workload *workload
}

func (g lockedGate) run(ctx context.Context, phase Phase, pods participants) error {
	if err := g.workload.lockPolicy(ctx); err != nil {
		return err
	}
	return g.application.run(ctx, phase, pods)
}

// lockPolicy takes a Lease that is named after the policy. The handover's own Lease owns it, so it is free as soon as
// that handover has ended, and the garbage collector removes it.
func (w *workload) lockPolicy(ctx context.Context) error {
	leases := w.conn.CoordinationV1().Leases(w.Namespace)
	name := fmt.Sprintf("kubectl-cp-policy-%.16x", sha256.Sum256([]byte(w.Policy)))
	lock, err := leases.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lock = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name}}
	} else if err != nil {
		return fmt.Errorf("read the lock of the policy %s: %w", w.Policy, err)
	}
	// The list is read after the lock, so a holder that it lacks has ended.
	handovers, err := leases.List(ctx, metav1.ListOptions{LabelSelector: LeaseLabel})
	if err != nil {
		return fmt.Errorf("list the other handovers of the policy %s: %w", w.Policy, err)
	}
	at := slices.IndexFunc(handovers.Items, func(l coordinationv1.Lease) bool { return l.Name == w.LeaseName() })
	if at < 0 {
		return fmt.Errorf("the Lease %s has been deleted", w.LeaseName())
	}
	own := &handovers.Items[at]
	if metav1.IsControlledBy(lock, own) {
		return nil
	}
	first := w.handoverAhead(lock, own, handovers.Items)
	if first != nil {
		return fmt.Errorf("the policy %s lets one pod go at a time, and %s on %s comes first: %s",
			w.Policy, first.Pod.Name, first.Node, first.Progress())
	}
	lock.OwnerReferences = []metav1.OwnerReference{{
		APIVersion: coordinationv1.SchemeGroupVersion.String(),
		Kind:       "Lease",
		Name:       own.Name,
		UID:        own.UID,
		Controller: new(true),
	}}
	if lock.ResourceVersion == "" {
		_, err = leases.Create(ctx, lock, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		_, err = leases.Update(ctx, lock, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err != nil {
		return fmt.Errorf("take the lock of the policy %s: %w", w.Policy, err)
	}
	return nil
}

// handoverAhead returns the handover that holds the lock, or that has passed the gate without it, as one that an
// earlier release began may have. If our own has passed the gate too, it yields only to the holder. Otherwise the two
// would wait for each other.
func (w *workload) handoverAhead(lock, own *coordinationv1.Lease, all []coordinationv1.Lease) *State {
	ownState, err := StateOf(own.Annotations)
	atGate := err != nil || ownState.Phase == Safe
	for i := range all {
		state, err := StateOf(all[i].Annotations)
		if err != nil || all[i].UID == own.UID || state.Policy != w.Policy {
			continue
		}
		passedGate := state.Phase != Safe
		if metav1.IsControlledBy(lock, &all[i]) || atGate && passedGate {
			return state
		}
	}
	return nil
}
