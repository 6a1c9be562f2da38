package observe

import (
	"context"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/kubectlcp/kubectl-cp/internal/etcd"
	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// hashTimeout allows one member a database of several gigabytes.
const hashTimeout = 5 * time.Minute

// hashData has every live voter hash its keys up to one revision. A member applies no write while
// it hashes, so they take turns, and the leader comes last.
func (ob *observation) hashData(ctx context.Context) {
	ob.snapshot.Etcd.Deep = true
	var followers, leaders []*cluster.Endpoint
	// After a quorum read, a healthy member has the newest revision that any member has reported.
	var revision int64
	for _, member := range ob.snapshot.Membership().Members {
		if !member.IsHealthyVoter() {
			continue
		}
		revision = max(revision, member.Endpoint.Revision)
		if member.Endpoint.Leader == member.ID {
			leaders = append(leaders, member.Endpoint)
		} else {
			followers = append(followers, member.Endpoint)
		}
	}
	members := slices.Concat(followers, leaders)
	var compacted int64
	for _, member := range members {
		member.Hash = hashMember(ctx, ob.members[member.ID], member.DBInUse, revision)
		compacted = max(compacted, member.Hash.CompactRevision)
	}
	// The apiservers compact every five minutes, and a hash from before that cannot be compared with one from after.
	for _, member := range members {
		if member.Hash.Answer.OK() && !member.Hash.Behind && member.Hash.CompactRevision < compacted {
			member.Hash = hashMember(ctx, ob.members[member.ID], member.DBInUse, revision)
		}
	}
}

func hashMember(ctx context.Context, client etcd.Client, size, revision int64) *cluster.Hash {
	ctx, cancel := context.WithTimeout(ctx, hashTimeout)
	defer cancel()
	if err := etcd.Preload(ctx, client, size); err != nil {
		return &cluster.Hash{Answer: probe.Unknown(err), Revision: revision}
	}
	if _, err := client.Members(ctx, true); err != nil {
		return &cluster.Hash{Answer: probe.Classify(err), Revision: revision}
	}
	reply, err := client.Hash(ctx, revision)
	// etcdctl gives only the text of etcd's error.
	lostWrites := err != nil && strings.Contains(err.Error(), rpctypes.ErrFutureRev.Error())
	if lostWrites {
		return &cluster.Hash{Answer: probe.Classify(nil), Revision: revision, Behind: true}
	}
	return &cluster.Hash{
		Answer:          probe.Classify(err),
		Value:           reply.GetHash(),
		Revision:        revision,
		CompactRevision: max(reply.GetCompactRevision(), 0),
	}
}
