package health

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

const (
	// These are the levels of the 99th percentile at which etcd's own alerts warn.
	slowFsync     = 500 * time.Millisecond
	slowCommit    = 250 * time.Millisecond
	slowRoundTrip = 150 * time.Millisecond
	// fewestSlow keeps a hiccup in a short period from passing for a percentile.
	fewestSlow = 4

	// manyElections in electionPeriod, or at that rate, are worth a warning.
	manyElections  = 4
	electionPeriod = time.Hour

	// A resource is too large with this many objects, or this share of the quota.
	manyObjects  = 100_000
	largePercent = 25
)

func (e *evaluator) checkLoad() {
	if e.Load == nil {
		return
	}
	for _, member := range e.members.Members {
		e.checkMemberDisk(member)
	}
	e.checkPeerLatency()
	e.checkElections()
	e.checkThrottling()
	e.checkResources()
}

// slowShare says what share of some durations is over a limit, if that puts the 99th percentile over it.
func slowShare(h cluster.Histogram, limit time.Duration, what string, period time.Duration) string {
	above, total := h.Above(limit)
	if above < fewestSlow || above*100 <= total {
		return ""
	}
	return fmt.Sprintf("%.0f%% of %s took over %s in the last %s", 100*above/total, what, limit,
		duration.HumanDuration(period))
}

func (e *evaluator) checkMemberDisk(member cluster.MemberStatus) {
	for _, load := range e.Load.Members {
		fact := cmp.Or(slowShare(load.Fsync, slowFsync, "etcd's fsyncs", load.Period),
			slowShare(load.Commit, slowCommit, "etcd's commits", load.Period))
		if load.ID != member.ID || fact == "" {
			continue
		}
		e.raise(Finding{
			Check:    CheckEtcdSlowDisk,
			Severity: SeverityWarning,
			Subject:  member.DisplayName(),
			Message:  fact,
			Effect:   "Writes are slow, and if this member leads, it may lose its leadership.",
			Hint:     "Give etcd a fast disk of its own. To see what else uses it, on the host: iostat -x 1",
		})
		return
	}
}

func (e *evaluator) checkPeerLatency() {
	var facts []string
	for i, from := range e.members.Members {
		for _, to := range e.members.Members[i+1:] {
			fact := e.slowLink(from, to)
			if fact != "" {
				facts = append(facts, fact)
			}
		}
	}
	if len(facts) == 0 {
		return
	}
	e.raise(Finding{
		Check:    CheckEtcdSlowPeers,
		Severity: SeverityWarning,
		Subject:  subjectEtcd,
		Message:  firstFew(facts, "; "),
		Effect:   "Every write waits for a majority, and late heartbeats cause elections.",
		Hint:     "Check the network between those members, and their CPU.",
	})
}

func (e *evaluator) slowLink(a, b cluster.MemberStatus) string {
	what := "the round trips between " + a.DisplayName() + " and " + b.DisplayName()
	peerOf := map[cluster.ID]cluster.ID{a.ID: b.ID, b.ID: a.ID}
	for _, load := range e.Load.Members {
		peer, onLink := peerOf[load.ID]
		fact := slowShare(load.RoundTrips[peer], slowRoundTrip, what, load.Period)
		if onLink && fact != "" {
			return fact
		}
	}
	return ""
}

func (e *evaluator) checkElections() {
	at := slices.IndexFunc(e.Load.Members, func(load cluster.MemberLoad) bool {
		return float64(load.LeaderChanges) >= manyElections*max(1, float64(load.Period)/float64(electionPeriod))
	})
	if at < 0 || e.changing() {
		return
	}
	load := e.Load.Members[at]
	e.raise(Finding{
		Check:    CheckEtcdElections,
		Severity: SeverityWarning,
		Subject:  subjectEtcd,
		Message: fmt.Sprintf("the leader changed %d times in the last %s", load.LeaderChanges,
			duration.HumanDuration(load.Period)),
		Effect: "Writes stall or fail during each election.",
		Hint:   "Unless maintenance explains it, look for slow disks, lost packets and members that restart.",
	})
}

func (e *evaluator) checkThrottling() {
	var facts, levels []string
	for _, t := range e.Load.Throttling {
		fact := fmt.Sprintf("%s has %s waiting", t.Level, plural(t.Waiting, "request"))
		if t.Rejected > 0 {
			fact = fmt.Sprintf("%s rejected %s in %s", t.Level, plural(t.Rejected, "request"),
				t.Period.Round(100*time.Millisecond))
		}
		if t.Node != "" {
			fact += " on " + t.Node
		}
		facts, levels = append(facts, fact), appendNew(levels, t.Level)
	}
	if len(facts) == 0 {
		return
	}
	e.raise(Finding{
		Check:    CheckThrottling,
		Severity: SeverityWarning,
		Subject:  subjectAPI,
		Message:  "the API throttles its clients: the priority level " + firstFew(facts, "; "),
		Effect:   "The clients of " + list(levels) + " wait, or get 429.",
		Hint: "See whose requests they are: " +
			e.kubectl("get --raw '/debug/api_priority_and_fairness/dump_requests?includeRequestDetails=1'"),
	})
}

// checkResources says what fills etcd: as part of the finding that it is full, or else if one resource is too large.
func (e *evaluator) checkResources() {
	const named = 3
	if len(e.Load.Resources) == 0 {
		return
	}
	var largest []string
	for _, usage := range e.Load.Resources[:min(named, len(e.Load.Resources))] {
		size := plural(int(usage.Objects), "object")
		if usage.Bytes >= 1<<20 {
			size += ", about " + mebibytes(usage.Bytes)
		}
		largest = append(largest, usage.Resource+" ("+size+")")
	}
	fact := "the largest resources are " + list(largest)
	for _, finding := range e.findings {
		if finding.Check == CheckEtcdSize || finding == e.alarm {
			finding.Message += "; " + fact
			return
		}
	}
	quota := int64(cluster.DefaultQuota)
	if e.Distribution != nil {
		quota = max(quota, profileOf(e.Distribution.Name).quota)
	}
	for _, ep := range e.Etcd.Endpoints {
		if ep.Quota > 0 {
			quota = ep.Quota
		}
	}
	at := slices.IndexFunc(e.Load.Resources, func(usage cluster.ResourceUsage) bool {
		return usage.Objects >= manyObjects || usage.Bytes*100 >= quota*largePercent
	})
	if at < 0 {
		return
	}
	resource := e.Load.Resources[at].Resource
	e.raise(Finding{
		Check:    CheckEtcdObjects,
		Severity: SeverityWarning,
		Subject:  subjectEtcd,
		Message:  "etcd is filling up with " + resource + ": " + fact,
		Effect:   "Lists grow slow, and at its quota etcd refuses writes.",
		Hint:     "Find what creates them, and delete those that nothing needs: " + e.kubectl("get -A "+resource),
	})
}
