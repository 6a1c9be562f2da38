package observe

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/kubectlcp/kubectl-cp/internal/metrics"
	"github.com/kubectlcp/kubectl-cp/pkg/cluster"
)

func pageOf(t *testing.T, text string) metrics.Page {
	t.Helper()
	page, err := metrics.Parse(strings.NewReader(text), "")
	if err != nil {
		t.Fatal(err)
	}
	return page
}

func TestResourcesAreCountedOnceUnderEitherName(t *testing.T) {
	got := largestResources(pageOf(t, `
apiserver_storage_objects{resource="reports.example.com"} 90000
apiserver_storage_objects{resource="secrets"} 40
apiserver_storage_objects{resource="unknown"} -1
apiserver_resource_objects{group="example.com",resource="reports"} 90000
apiserver_resource_objects{group="",resource="secrets"} 40
apiserver_resource_size_estimate_bytes{group="example.com",resource="reports"} -1
apiserver_resource_size_estimate_bytes{group="",resource="secrets"} 4e+07
`))
	want := []cluster.ResourceUsage{
		{Resource: "secrets", Objects: 40, Bytes: 4e7},
		{Resource: "reports.example.com", Objects: 90000},
	}
	if difference := cmp.Diff(want, got); difference != "" {
		t.Error(difference)
	}
}

func TestAMembersLoadIsTheDifferenceOfTwoSamples(t *testing.T) {
	sample := func(minute, leaders, fast, all int) memberSample {
		return memberSample{at: time.Unix(int64(60*minute), 0), page: pageOf(t, fmt.Sprintf(`
etcd_server_leader_changes_seen_total %d
# TYPE etcd_network_peer_round_trip_time_seconds histogram
etcd_network_peer_round_trip_time_seconds_bucket{To="a1",le="0.1"} %d
etcd_network_peer_round_trip_time_seconds_bucket{To="a1",le="+Inf"} %d
etcd_network_peer_round_trip_time_seconds_count{To="a1"} %[3]d
`, leaders, fast, all))}
	}
	load := sample(9, 5, 110, 130).since(sample(4, 2, 100, 105), 1)
	slow, total := load.RoundTrips[0xa1].Above(time.Second)
	if load.Period != 5*time.Minute || load.LeaderChanges != 3 || slow != 15 || total != 25 {
		t.Errorf("%+v", load)
	}
	if whole := sample(9, 1, 0, 0).since(memberSample{}, 1); whole.LeaderChanges != 0 {
		t.Errorf("the first leader counts as %d changes", whole.LeaderChanges)
	}
}

func TestOnlyASignOfThrottlingCallsForASecondLook(t *testing.T) {
	const header = "PriorityLevelName, ActiveQueues, WaitingRequests, DispatchedRequests, RejectedRequests\n" +
		"exempt,            <none>,       <none>,          <none>,             <none>\n"
	for name, test := range map[string]struct {
		rows     []string
		rejected int
	}{
		"quiet":                   {rows: []string{"low, 1, 2, 5000, 0"}},
		"a few, long ago":         {rows: []string{"low, 0, 0, 5000000, 3"}},
		"many, but none any more": {rows: []string{"low, 0, 0, 5000, 300", "low, 0, 0, 5010, 300"}},
		"now":                     {rows: []string{"low, 0, 0, 5000, 300", "low, 0, 0, 5010, 307"}, rejected: 7},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			reads := 0
			read := func(context.Context, string) (io.ReadCloser, error) {
				reads++
				return io.NopCloser(strings.NewReader(header + test.rows[min(reads, len(test.rows))-1])), nil
			}
			rejected := 0
			for _, found := range (&observation{deadline: time.Minute}).sampleQueuesOf(t.Context(), "cp1", read) {
				rejected += found.Rejected
			}
			if reads != len(test.rows) || rejected != test.rejected {
				t.Errorf("%d reads found %d rejections", reads, rejected)
			}
		})
	}
}
