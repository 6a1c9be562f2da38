package etcd

import (
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

// The leader sends to each peer on two streams. When the peer falls silent, each stream stays open until its socket's
// buffer is full, and then blocks in a write until that times out. To remove the peer, etcd waits for such a write
// while it holds the lock of its whole transport, so the cluster commits nothing meanwhile.
const (
	streamsPerPeer = 2
	// blockedWriteTime is etcd's write timeout of 5 s, and as much again in which TLS tries to close the connection.
	blockedWriteTime = 10 * time.Second
)

// The metrics that a [PeerLink] reads.
const (
	SendFailuresMetric  = "etcd_network_peer_sent_failures_total"
	ReceivedBytesMetric = "etcd_network_peer_received_bytes_total"
)

// PeerLink follows one leader's counters for one peer, to tell when removing that peer cannot stall the leader.
type PeerLink struct {
	Leader, Peer cluster.ID

	first *peerCounters
	// givenUpAt is when the leader was first seen to send to the peer without a stream.
	givenUpAt time.Time
}

type peerCounters struct {
	sendFailures, receivedBytes float64
}

// Settled takes the next reading of the leader's metrics. It reports whether the peer is talking to the leader, or
// the leader has given up its streams to the peer.
func (l *PeerLink) Settled(page metrics.Page, now time.Time) bool {
	latest := peerCounters{
		sendFailures:  l.valueOf(page.Series(SendFailuresMetric), "To"),
		receivedBytes: l.valueOf(page.Series(ReceivedBytesMetric), "From"),
	}
	if l.first == nil {
		l.first = &latest
	}
	if latest.receivedBytes > l.first.receivedBytes {
		return true
	}
	// A stream fails only once. Further failures are those of heartbeats that had no stream to take.
	if l.givenUpAt.IsZero() && latest.sendFailures-l.first.sendFailures > streamsPerPeer {
		l.givenUpAt = now
	}
	// The leader then stops sending entries, but their stream may have only just begun to block.
	return !l.givenUpAt.IsZero() && now.Sub(l.givenUpAt) >= blockedWriteTime
}

func (l *PeerLink) valueOf(family []metrics.Series, label string) float64 {
	for _, series := range family {
		var id cluster.ID
		if id.UnmarshalText([]byte(series.Labels[label])) == nil && id == l.Peer {
			return series.Value
		}
	}
	return 0
}
