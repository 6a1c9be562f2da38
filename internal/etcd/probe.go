package etcd

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strconv"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/kubectlcp/kubectl-cp/internal/probe"
	"github.com/kubectlcp/kubectl-cp/internal/probe/hedge"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// Probe asks a member for its status, a quorum read and its own member list.
// It sets every field of the result but Host, URL, Via and Hash.
func Probe(ctx context.Context, client Client) cluster.Endpoint {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	type listing struct {
		members []*pb.Member
		quorum  cluster.ProbeResult
	}
	confirmed := make(chan listing, 1)
	go func() {
		members, err := client.Members(ctx, true)
		confirmed <- listing{members, probe.Classify(err)}
	}()
	status, err := client.Status(ctx)
	endpoint := cluster.Endpoint{Answer: probe.Classify(err)}
	served := client.Served()
	if served != nil {
		endpoint.Certificate = &cluster.Certificate{Name: "etcd", NotAfter: served.NotAfter, Served: true}
	}
	if err != nil {
		return endpoint
	}
	describe(&endpoint, status)
	if endpoint.Learner { // A learner serves neither request.
		return endpoint
	}

	// A member that is cut off still knows its own list, which is what shows a split.
	ownList := func(ctx context.Context) (listing, bool) {
		members, _ := client.Members(ctx, false)
		return listing{members: members}, false
	}
	var result listing
	if endpoint.Leader == 0 { // The quorum read would only wait out the deadline.
		result, _ = ownList(ctx)
		result.quorum = cluster.ProbeResult{State: cluster.Failed, Cause: "it has no leader"}
	} else {
		var quorum cluster.ProbeResult
		result = hedge.Race(ctx, time.Second, func(l listing) int { return len(l.members) },
			func(context.Context) (listing, bool) {
				l := <-confirmed
				quorum = l.quorum
				return l, l.quorum.OK()
			}, ownList)
		result.quorum = quorum
	}
	endpoint.Quorum, endpoint.Members = result.quorum, convert(result.members)
	return endpoint
}

// Status reports each alarm as text such as `memberID:12 alarm:NOSPACE`.
var alarmText = regexp.MustCompile(`(?:memberID:\s*(\d+)\s+)?alarm:\s*(\w+)`)

func describe(e *cluster.Endpoint, status *pb.StatusResponse) {
	header := status.GetHeader()
	e.ID = cluster.ID(header.GetMemberId())
	e.ClusterID = cluster.ID(header.GetClusterId())
	e.Revision = header.GetRevision()
	e.Leader = cluster.ID(status.Leader)
	e.Learner = status.IsLearner
	e.Version = status.Version
	e.Term = status.RaftTerm
	e.CommitIndex = status.RaftIndex
	e.AppliedIndex = status.RaftAppliedIndex
	e.DBSize = status.DbSize
	e.DBInUse = status.DbSizeInUse
	e.Quota = status.DbSizeQuota
	for _, text := range status.Errors {
		m := alarmText.FindStringSubmatch(text)
		if m != nil {
			id, _ := strconv.ParseUint(m[1], 10, 64) // Member 0 is the whole cluster.
			e.Alarms = append(e.Alarms, cluster.Alarm{Member: cluster.ID(id), Type: m[2]})
		}
	}
}

func convert(list []*pb.Member) []cluster.Member {
	var members []cluster.Member
	for _, m := range list {
		members = append(members, cluster.Member{
			ID:         cluster.ID(m.ID),
			Name:       m.Name,
			PeerURLs:   m.PeerURLs,
			ClientURLs: m.ClientURLs,
			Learner:    m.IsLearner,
		})
	}
	slices.SortFunc(members, func(a, b cluster.Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}
