package etcd

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/kubectlcp/kubectl-cp/internal/metrics"
)

func TestAPeerLinkSettlesOnceNoWriteCanBeBlocked(t *testing.T) {
	const never = -1
	constant := func(value int) func(int) int { return func(int) int { return value } }
	for name, c := range map[string]struct {
		failures, received func(second int) int
		settlesAt          int
	}{
		"the peer talks":             {constant(0), func(s int) int { return 500 * s }, 1},
		"both streams are open":      {constant(0), constant(900), never},
		"an earlier outage is over":  {constant(4000), constant(900), never},
		"each stream has timed out":  {func(s int) int { return min(s/10, 2) }, constant(900), never},
		"the streams went long ago":  {func(s int) int { return 4000 + 10*s }, constant(900), 11},
		"the streams go during that": {func(s int) int { return max(s-30, 0) }, constant(900), 43},
	} {
		t.Run(name, func(t *testing.T) {
			link := PeerLink{Leader: 0xa, Peer: 0xbeef}
			settledAt := never
			for second := 0; second < 60 && settledAt == never; second++ {
				// The other peer's counters come first, and both of them grow.
				text := fmt.Sprintf("%[1]s{To=\"c\"} %[3]d\n%[1]s{To=\"beef\"} %[4]d\n"+
					"%[2]s{From=\"c\"} %[3]d\n%[2]s{From=\"beef\"} %[5]d\n",
					SendFailuresMetric, ReceivedBytesMetric, 100*second, c.failures(second), c.received(second))
				page, err := metrics.Parse(strings.NewReader(text), SendFailuresMetric, ReceivedBytesMetric)
				if err != nil {
					t.Fatal(err)
				}
				if link.Settled(page, time.Unix(int64(second), 0)) {
					settledAt = second
				}
			}
			if settledAt != c.settlesAt {
				t.Errorf("settled at second %d, want %d", settledAt, c.settlesAt)
			}
		})
	}
}
