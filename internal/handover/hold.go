package handover

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubectlcp/kubectl-cp/internal/clock"
	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// hold is a Lease that this process has taken.
type hold struct {
	*Runner
	lease *coordinationv1.Lease
}

// store writes by compare-and-swap, so only the holder's write succeeds. A nil state only renews.
func (h *hold) store(ctx context.Context, state *State) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), holdFor/2)
	defer cancel()
	lease := h.lease.DeepCopy()
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &h.Identity, RenewTime: new(metav1.NewMicroTime(h.API.Now())), LeaseDurationSeconds: new(int32(holdFor / time.Second))}
	if state != nil {
		state.Version = StateVersion
		encoded, _ := json.Marshal(state)
		metav1.SetMetaDataAnnotation(&lease.ObjectMeta, stateAnnotation, string(encoded))
	}
	leases := h.API.Conn().CoordinationV1().Leases(lease.Namespace)
	var err error
	if lease.ResourceVersion == "" {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{FieldManager: kube.FieldManager})
	} else {
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{FieldManager: kube.FieldManager})
	}
	if err != nil {
		return fmt.Errorf("store the handover's state: %w", err)
	}
	h.lease = lease
	return nil
}

// during renews the Lease while work runs, and ends work if it cannot.
func (h *hold) during(ctx context.Context, work func(context.Context) error) error {
	ctx, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	defer renewing.Wait()
	defer stop()
	renewing.Go(func() {
		for clock.Sleep(ctx, renewEvery) {
			if h.store(ctx, nil) != nil {
				stop()
			}
		}
	})
	return work(ctx)
}

func (h *hold) delete(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callLimit)
	defer cancel()
	only := &metav1.Preconditions{UID: &h.lease.UID, ResourceVersion: &h.lease.ResourceVersion}
	if err := h.API.Conn().CoordinationV1().Leases(h.lease.Namespace).Delete(ctx, h.lease.Name, metav1.DeleteOptions{Preconditions: only}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
