package cluster

import "time"

// Load is what the metrics of etcd and the apiservers show. Each part is empty unless it was sampled.
type Load struct {
	// Members may hold several samples of a member, the most recent period first.
	Members    []MemberLoad `json:"members,omitempty"`
	Throttling []Throttling `json:"throttling,omitempty"`
	// Resources are the largest of those in etcd, in that order.
	Resources []ResourceUsage `json:"resources,omitempty"`
}

// MemberLoad is what an etcd member did during a period that ends now.
type MemberLoad struct {
	ID     ID            `json:"id"`
	Period time.Duration `json:"period"`

	Fsync  Histogram `json:"fsync,omitempty"`
	Commit Histogram `json:"commit,omitempty"`
	// RoundTrips are those to each peer.
	RoundTrips    map[ID]Histogram `json:"roundTrips,omitempty"`
	LeaderChanges int              `json:"leaderChanges,omitempty"`
}

// Histogram counts durations as Prometheus does: in order, and each bucket includes those before it.
type Histogram []Bucket

// Bucket counts the durations up to a bound, in seconds. The last has no bound.
type Bucket struct {
	UpTo  float64 `json:"upTo"`
	Count float64 `json:"count"`
}

// Above estimates how many durations exceed a limit, and returns the total too.
func (h Histogram) Above(limit time.Duration) (above, total float64) {
	if len(h) == 0 {
		return 0, 0
	}
	total = h[len(h)-1].Count
	var previous Bucket
	for _, bucket := range h[:len(h)-1] {
		if bucket.UpTo >= limit.Seconds() {
			share := (limit.Seconds() - previous.UpTo) / (bucket.UpTo - previous.UpTo)
			return total - previous.Count - share*(bucket.Count-previous.Count), total
		}
		previous = bucket
	}
	return total - previous.Count, total
}

// Throttling is a priority level of one apiserver that has more requests than it may serve.
type Throttling struct {
	// Node is empty if the apiserver is whichever the endpoint led to.
	Node  string `json:"node,omitempty"`
	Level string `json:"level"`
	// Rejected counts the requests that got 429 during Period, and Waiting those that were queued at both its ends.
	Rejected int           `json:"rejected,omitempty"`
	Waiting  int           `json:"waiting,omitempty"`
	Period   time.Duration `json:"period"`
}

// ResourceUsage is how much of etcd one resource takes.
type ResourceUsage struct {
	// Resource is such as secrets or policyreports.wgpolicyk8s.io.
	Resource string `json:"resource"`
	Objects  int64  `json:"objects"`
	// Bytes is an estimate, and 0 before Kubernetes 1.34.
	Bytes int64 `json:"bytes,omitempty"`
}
