// Package etcd talks to single etcd members, over gRPC or through etcdctl in a member's pod.
//
// It uses etcd's generated stubs rather than the balancing client: every call must reach exactly
// the member that it was meant for, must not be repeated behind our back, and must fail with its
// real cause rather than with a deadline.
package etcd

import (
	"context"
	"crypto/x509"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// IsRetryable reports whether etcd rejected a change for a temporary reason: a learner that is catching up, or
// peers that have been connected for less than five seconds.
func IsRetryable(err error) bool {
	temporary := []error{rpctypes.ErrUnhealthy, rpctypes.ErrMemberLearnerNotReady, rpctypes.ErrMemberNotEnoughStarted}
	return err != nil && slices.ContainsFunc(temporary, func(known error) bool {
		return strings.Contains(err.Error(), known.Error()) // etcdctl gives only the text.
	})
}

// Client reaches one member.
type Client interface {
	Status(ctx context.Context) (*pb.StatusResponse, error)
	// Members returns the member's own list: after a quorum read if quorum is true, else at once.
	Members(ctx context.Context, quorum bool) ([]*pb.Member, error)
	Hash(ctx context.Context, revision int64) (*pb.HashKVResponse, error)
	KeyLister

	AddLearner(ctx context.Context, peerURLs []string) error
	Promote(ctx context.Context, id cluster.ID) error
	Remove(ctx context.Context, id cluster.ID) error
	// MoveLeader must be sent to the leader.
	MoveLeader(ctx context.Context, to cluster.ID) error
	Defragment(ctx context.Context) error
	// Compact discards the history before a revision, and returns once that is done on this member.
	Compact(ctx context.Context, revision int64) error
	// Disarm clears every alarm.
	Disarm(ctx context.Context) error

	// Served is the certificate that the member presented, or nil if none was seen.
	Served() *x509.Certificate
	Close()
}
