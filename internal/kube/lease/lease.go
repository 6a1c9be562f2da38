// Package lease keeps a lock and a record in one Lease, so that one compare-and-swap covers both. client-go's
// leaderelection cannot store a record in the same write.
package lease

import (
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kubectlcp/kubectl-cp/internal/kube"
)

// Client reads and locks one Lease.
type Client struct {
	API *kube.API
	// Meta has the Lease's namespace and name, the labels that every write sets, and the owners of a new Lease.
	Meta metav1.ObjectMeta
	// Duration is how long a holder that was killed keeps others out.
	Duration time.Duration
	// RequestTimeout bounds one request. WriteTimeout bounds a write together with its retry.
	RequestTimeout, WriteTimeout time.Duration
}

// Get returns nil if the Lease does not exist.
func (c Client) Get(ctx context.Context) (*coordinationv1.Lease, error) {
	ctx, cancel := context.WithTimeout(ctx, c.RequestTimeout)
	defer cancel()
	get := func(ctx context.Context, conn *kube.Conn) (*coordinationv1.Lease, error) {
		lease, err := conn.CoordinationV1().Leases(c.Meta.Namespace).Get(ctx, c.Meta.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return nil, nil
		}
		return lease, err
	}
	// While the cluster's endpoint is down, the lock can still be held over a direct connection to one apiserver.
	conn := c.API.Conn()
	if conn.DirectNode != "" {
		ctx, cancel := context.WithTimeout(ctx, c.RequestTimeout/2)
		defer cancel()
		lease, err := get(ctx, conn)
		if err == nil {
			return lease, nil
		}
	}
	return kube.Read(ctx, c.API, get)
}

// Holder returns the identity that last locked the Lease, or "" if it is nil or was released.
func Holder(lease *coordinationv1.Lease) string {
	if lease == nil {
		return ""
	}
	return ptr.Deref(lease.Spec.HolderIdentity, "")
}

// Held reports whether the Lease has a holder and has not expired. Readers and holders both use the apiserver's
// clock, so their own clocks need not agree. A renewal time in the future counts as held.
func (c Client) Held(lease *coordinationv1.Lease) bool {
	if Holder(lease) == "" || lease.Spec.RenewTime == nil {
		return false
	}
	return c.API.Now().Sub(lease.Spec.RenewTime.Time) < c.Duration
}
